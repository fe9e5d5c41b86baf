import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.Semaphore;
import java.util.stream.Collectors;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.leader.LeaderSelector;
import org.apache.curator.framework.recipes.leader.LeaderSelectorListenerAdapter;
import org.apache.curator.retry.RetryForever;

/**
 * A candidate in a LeaderSelector's election. Arguments: connect string, path, id.
 *
 * <p>It prints "leading" when it is elected. The line "resign" ends its term, and it stands again. The line "leader"
 * prints the leader's id, and "participants" prints all ids in order.
 */
public final class SelectorCandidate {
    public static void main(String[] arguments) throws Exception {
        Semaphore resignations = new Semaphore(0);
        LeaderSelectorListenerAdapter listener = new LeaderSelectorListenerAdapter() {
            @Override
            public void takeLeadership(CuratorFramework client) throws InterruptedException {
                System.out.println("leading");
                resignations.acquire();
            }
        };
        try (CuratorFramework client = CuratorFrameworkFactory.newClient(arguments[0], new RetryForever(100))) {
            client.start();
            try (LeaderSelector selector = new LeaderSelector(client, arguments[1], listener)) {
                selector.setId(arguments[2]);
                selector.autoRequeue();
                selector.start();
                BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
                for (String line = input.readLine(); line != null; line = input.readLine()) {
                    if (line.equals("resign")) {
                        resignations.release();
                    } else if (line.equals("leader")) {
                        System.out.println(selector.getLeader().getId());
                    } else {
                        System.out.println(selector.getParticipants().stream()
                                .map(participant -> participant.getId())
                                .collect(Collectors.joining(" ")));
                    }
                }
            }
        }
    }
}
