import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.retry.RetryForever;

/** Joins the LeaderLatch at a path, and prints "leader" once it leads. Arguments: connect string, path. */
public final class LatchLeader {
    public static void main(String[] arguments) throws Exception {
        try (CuratorFramework client = CuratorFrameworkFactory.newClient(arguments[0], new RetryForever(100))) {
            client.start();
            try (LeaderLatch latch = new LeaderLatch(client, arguments[1])) {
                latch.start();
                latch.await();
                System.out.println("leader");
            }
        }
    }
}
