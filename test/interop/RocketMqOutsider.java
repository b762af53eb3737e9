import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** RocketMQ's own client. It prints what the topics' first queues hold, and then writes to them. */
public class RocketMqOutsider {
  /** Arguments: name server, access key, secret key, topics. */
  public static void main(String[] args) throws Exception {
    AclClientRPCHook keys = new AclClientRPCHook(new SessionCredentials(args[1], args[2]));
    DefaultMQPullConsumer consumer = new DefaultMQPullConsumer("outsider", keys);
    consumer.setNamesrvAddr(args[0]);
    consumer.start();
    DefaultMQProducer producer = new DefaultMQProducer("outsider", keys);
    producer.setNamesrvAddr(args[0]);
    producer.setSendMsgTimeout(20_000);
    producer.start();

    for (String topic : List.of(args).subList(3, args.length)) {
      MessageQueue queue = new MessageQueue(topic, "broker-0", 0);
      for (MessageExt found : consumer.pull(queue, "*", 0, 32).getMsgFoundList())
        System.out.println("read " + found.getKeys() + " " + new String(found.getBody(), UTF_8));

      Message tagged = new Message(topic, "paid", "order-1 order-2", "plain".getBytes(UTF_8));
      tagged.putUserProperty("Colour", "r\u00e9d");
      producer.send(tagged, queue);
      producer.send(List.of(messageOf(topic, "first"), messageOf(topic, "second")), queue);
      // Long enough to be compressed, and to take several of LZ4's kinds of length.
      StringBuilder text = new StringBuilder("a".repeat(1000));
      for (int n = 0; n < 3000; n++) text.append(n * n).append(" squared ");
      producer.send(messageOf(topic, text.toString()), queue);
    }
    System.exit(0);
  }

  static Message messageOf(String topic, String text) {
    return new Message(topic, text.getBytes(UTF_8));
  }
}
