import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessLock;
import org.apache.curator.framework.recipes.locks.InterProcessMultiLock;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.framework.recipes.locks.InterProcessSemaphoreMutex;
import org.apache.curator.framework.recipes.locks.InterProcessSemaphoreV2;
import org.apache.curator.framework.recipes.locks.Lease;
import org.apache.curator.framework.recipes.locks.Revoker;
import org.apache.curator.retry.ExponentialBackoffRetry;

/**
 * Curator's locks, driven by the protocol that src/peer/mod.rs describes.
 *
 * <p>Arguments: connect string, session timeout in milliseconds, namespace. Credentials come from PEER_DIGEST.
 */
public final class CuratorPeer {
    private static final PrintStream OUT = new PrintStream(System.out, true, UTF_8);

    private final CuratorFramework client;
    private final Map<String, InterProcessLock> locks = new HashMap<>();
    /** Curator ties a lock to the thread that took it. */
    private final Map<String, Executor> owners = new HashMap<>();

    private CuratorPeer(CuratorFramework client) {
        this.client = client;
    }

    public static void main(String[] args) throws Exception {
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            System.exit(1);
        });
        int sessionTimeout = Integer.parseInt(args[1]);
        CuratorFrameworkFactory.Builder builder = CuratorFrameworkFactory.builder()
                .connectString(args[0])
                .sessionTimeoutMs(sessionTimeout)
                .connectionTimeoutMs(sessionTimeout)
                .namespace(args[2].isEmpty() ? null : args[2])
                // An ensemble's own addresses would lead round the test's proxies.
                .ensembleTracker(false)
                .retryPolicy(new ExponentialBackoffRetry(100, 10, 1000));
        String digest = System.getenv().getOrDefault("PEER_DIGEST", "");
        if (!digest.isEmpty()) {
            builder.authorization("digest", digest.getBytes(UTF_8));
        }
        CuratorFramework client = builder.build();
        // Holding the stream keeps the first state's event behind the greeting.
        synchronized (OUT) {
            client.getConnectionStateListenable()
                    .addListener((source, state) -> print("event", "state", List.of(state.name())));
            client.start();
            client.blockUntilConnected();
            OUT.println("ready");
        }

        CuratorPeer peer = new CuratorPeer(client);
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            List<String> fields = List.of(line.split("\t", -1));
            peer.dispatch(fields.get(0), fields.get(1), fields.get(2), fields.subList(3, fields.size()));
        }
        client.close();
        System.exit(0);
    }

    private void dispatch(String id, String verb, String name, List<String> arguments) {
        switch (verb) {
            case "define":
                define(name, arguments.get(0), arguments.subList(1, arguments.size()));
                break;
            case "revoke":
                answer(id, () -> {
                    Revoker.attemptRevoke(client, name);
                    return List.of();
                });
                break;
            case "participants":
                answer(id, () -> participants(locks.get(name)));
                break;
            default:
                InterProcessLock lock = locks.get(name);
                owners.get(name).execute(() -> answer(id, () -> perform(verb, name, lock, arguments)));
        }
    }

    private void define(String name, String kind, List<String> arguments) {
        String path = arguments.get(0);
        owners.put(name, Executors.newSingleThreadExecutor());
        switch (kind) {
            case "mutex":
                locks.put(name, new InterProcessMutex(client, path));
                break;
            case "read-write":
                InterProcessReadWriteLock pair = new InterProcessReadWriteLock(client, path);
                locks.put(name, pair.writeLock());
                locks.put(name + "-read", pair.readLock());
                owners.put(name + "-read", owners.get(name));
                break;
            case "semaphore":
                int permits = Integer.parseInt(arguments.get(1));
                locks.put(name, new Leases(new InterProcessSemaphoreV2(client, path, permits)));
                break;
            case "semaphore-mutex":
                locks.put(name, new InterProcessSemaphoreMutex(client, path));
                break;
            case "multi":
                locks.put(name, new InterProcessMultiLock(client, arguments));
                break;
            default:
                throw new IllegalArgumentException("no such kind of lock: " + kind);
        }
    }

    private static List<String> perform(String verb, String name, InterProcessLock lock, List<String> arguments)
            throws Exception {
        switch (verb) {
            case "acquire":
                lock.acquire();
                break;
            case "try":
                return List.of(String.valueOf(lock.acquire(Long.parseLong(arguments.get(0)), TimeUnit.MILLISECONDS)));
            case "release":
                lock.release();
                break;
            case "revocable":
                ((InterProcessMutex) lock).makeRevocable(revoked -> print("event", "revoke", List.of(name)));
                break;
            case "increment":
                increment(lock, Path.of(arguments.get(0)), Integer.parseInt(arguments.get(1)));
                break;
            default:
                throw new IllegalArgumentException("no such command: " + verb);
        }
        return List.of();
    }

    private static void increment(InterProcessLock lock, Path file, int times) throws Exception {
        for (int done = 0; done < times; done++) {
            lock.acquire();
            try {
                long value = Long.parseLong(Files.readString(file).trim());
                // Gives a second holder the time to lose an update.
                Thread.sleep(1);
                Files.writeString(file, Long.toString(value + 1));
            } finally {
                lock.release();
            }
        }
    }

    private static Collection<String> participants(InterProcessLock lock) throws Exception {
        if (lock instanceof Leases) {
            return ((Leases) lock).semaphore.getParticipantNodes();
        }
        return ((InterProcessMutex) lock).getParticipantNodes();
    }

    private static void answer(String id, Callable<Collection<String>> command) {
        try {
            print(id, "ok", command.call());
        } catch (Exception error) {
            error.printStackTrace();
            print(id, "error", List.of(error.toString().replaceAll("\\s", " ")));
        }
    }

    private static void print(String id, String name, Collection<String> values) {
        long now = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
        List<String> fields = new ArrayList<>(List.of(id, name, Long.toString(now)));
        fields.addAll(values);
        synchronized (OUT) {
            OUT.println(String.join("\t", fields));
        }
    }

    /** A semaphore as a lock: each acquire takes a lease, and each release returns the newest. */
    private static final class Leases implements InterProcessLock {
        private final InterProcessSemaphoreV2 semaphore;
        private final Deque<Lease> held = new ArrayDeque<>();

        Leases(InterProcessSemaphoreV2 semaphore) {
            this.semaphore = semaphore;
        }

        @Override
        public void acquire() throws Exception {
            held.push(semaphore.acquire());
        }

        @Override
        public boolean acquire(long time, TimeUnit unit) throws Exception {
            Lease lease = semaphore.acquire(time, unit);
            if (lease != null) {
                held.push(lease);
            }
            return lease != null;
        }

        @Override
        public void release() throws Exception {
            held.pop().close();
        }

        @Override
        public boolean isAcquiredInThisProcess() {
            return !held.isEmpty();
        }
    }
}
