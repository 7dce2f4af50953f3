import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/** Hadoop's mini cluster, on loopback: FOLDER PORT. It makes the file `ready` there once it can be written to. */
public final class Hdfs {
    public static void main(String[] args) throws Exception {
        new MiniDFSCluster.Builder(new Configuration(), new File(args[0], "data"))
                .nameNodePort(Integer.parseInt(args[1])).build().waitActive();
        Files.createFile(Path.of(args[0], "ready"));
        Thread.sleep(Long.MAX_VALUE);
    }
}
