import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewPartitionReassignment;
import org.apache.kafka.common.ElectionType;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;

/** For each line of topics on its input, gives their partitions other leaders. librdkafka has no call for that. */
public class Leaders {
    public static void main(String[] arguments) throws Exception {
        try (var admin = Admin.create(Map.<String, Object>of("bootstrap.servers", arguments[0]))) {
            for (String line; (line = IO.readln()) != null; ) {
                IO.println(move(admin, List.of(line.split(" "))) ? "moved" : "stuck");
            }
        }
    }

    /** Puts the replica after each leader first, and has the preferred ones elected. */
    private static boolean move(Admin admin, List<String> topics) throws Exception {
        var orders = new HashMap<TopicPartition, Optional<NewPartitionReassignment>>();
        for (var topic : admin.describeTopics(topics).allTopicNames().get().values()) {
            for (var partition : topic.partitions()) {
                var replicas = new ArrayList<>(partition.replicas().stream().map(Node::id).toList());
                int leader = partition.leader() == null ? -1 : partition.leader().id();
                Collections.rotate(replicas, -1 - replicas.indexOf(leader));
                orders.put(new TopicPartition(topic.name(), partition.partition()), Optional.of(new NewPartitionReassignment(replicas)));
            }
        }
        admin.alterPartitionReassignments(orders).all().get();
        try {
            admin.electLeaders(ElectionType.PREFERRED, orders.keySet()).all().get();
            return true;
        } catch (ExecutionException outOfSync) {
            return false;
        }
    }
}
