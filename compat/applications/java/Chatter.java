import org.apache.logging.log4j.LogManager;

/** Logs as many lines as its argument says, and an error. Only kafka-appender.xml knows where they go. */
public final class Chatter {
    private Chatter() {}

    public static void main(String[] arguments) {
        var logger = LogManager.getLogger("shop");
        for (int number = 0; number < Integer.parseInt(arguments[0]); number++) {
            logger.info("order {} costs 5 \u20ac", number);
        }
        logger.error("closing", new IllegalStateException("sold out"));
        LogManager.shutdown();
    }
}
