import java.net.InetSocketAddress;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.CatalogUtil;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.server.Server;

/** The REST catalog of Iceberg's own tests, on loopback: FOLDER PORT. Its tables are in that folder. */
public final class RestCatalog {
    public static void main(String[] args) throws Exception {
        var settings = Map.of("type", "jdbc", "uri", "jdbc:sqlite:" + args[0] + "/catalog.db", "clients", "1",
                "warehouse", "file://" + args[0], "jdbc.schema-version", "V1");
        var handler = new ServletContextHandler();
        var catalog = CatalogUtil.buildIcebergCatalog("lake", settings, new Configuration());
        handler.addServlet(new RESTCatalogServlet(new RESTCatalogAdapter(catalog)), "/*");
        var server = new Server(new InetSocketAddress("127.0.0.1", Integer.parseInt(args[1])));
        server.setHandler(handler);
        server.start();
    }
}
