import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;

/**
 * A Streams application. Takes the brokers and a folder for its state.
 *
 * <p>Orders and payments are keyed by the order's number, and an order's value is {@code CUSTOMER:AMOUNT}. It writes
 * each customer's running total to {@code totals}, and each order that is paid within ten seconds to {@code paid}.
 */
public final class Shop {
    private Shop() {}

    public static void main(String[] arguments) {
        var builder = new StreamsBuilder();
        KStream<String, String> orders = builder.stream("orders");
        KStream<String, String> payments = builder.stream("payments");
        orders.groupBy((number, order) -> order.split(":")[0])
                .aggregate(() -> "0", (customer, order, total) -> add(total, order.split(":")[1]))
                .toStream()
                .to("totals");
        var window = JoinWindows.ofTimeDifferenceAndGrace(Duration.ofSeconds(10), Duration.ofDays(1));
        orders.join(payments, (order, payment) -> order + ":" + payment, window).to("paid");

        var settings = new Properties();
        settings.put("application.id", "shop");
        settings.put("bootstrap.servers", arguments[0]);
        settings.put("state.dir", arguments[1]);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        // Without a cache every order shows in the output.
        settings.put("statestore.cache.max.bytes", 0);
        // Long transactions are easy to interrupt.
        settings.put("commit.interval.ms", 1000);
        settings.put("producer.transaction.timeout.ms", 60_000);
        // A new process need not wait for the session of the one that was killed.
        settings.put("main.consumer.group.instance.id", "only");

        var streams = new KafkaStreams(builder.build(), settings);
        streams.setUncaughtExceptionHandler(error -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
            return null;
        });
        streams.start();
    }

    private static String add(String total, String amount) {
        return String.valueOf(Long.parseLong(total) + Long.parseLong(amount));
    }
}
