import io.netty.bootstrap.ServerBootstrap;
import java.io.FileReader;
import java.lang.reflect.Field;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Proxy;
import java.net.InetSocketAddress;
import java.net.SocketAddress;
import java.util.Properties;
import org.apache.rocketmq.broker.BrokerController;
import org.apache.rocketmq.broker.BrokerStartup;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.namesrv.NamesrvConfig;
import org.apache.rocketmq.namesrv.NamesrvController;
import org.apache.rocketmq.remoting.netty.NettyServerConfig;

/**
 * Starts a name server or a broker of version 4 or 5, from a file of properties. No setting keeps
 * version 4's ports, or either version's replication port, off other interfaces, so their addresses
 * are replaced before they are bound. If a field has moved, this fails before anything listens.
 */
public class RocketMqOnLoopback {
  public static void main(String[] args) {
    try {
      Properties settings = new Properties();
      settings.load(new FileReader(args[1]));
      int port = Integer.parseInt(settings.getProperty("listenPort"));
      if (args[0].equals("namesrv")) startNameServer(settings, port);
      else startBroker(args[1], port);
      System.out.println("listening on loopback");
      // The input ends with the test, even one that is killed.
      System.in.readAllBytes();
    } catch (Throwable failure) {
      failure.printStackTrace();
    }
    Runtime.getRuntime().halt(1);
  }

  static void startNameServer(Properties settings, int port) throws Exception {
    NamesrvConfig config = new NamesrvConfig();
    NettyServerConfig network = new NettyServerConfig();
    MixAll.properties2Object(settings, config);
    MixAll.properties2Object(settings, network);
    NamesrvController server = new NamesrvController(config, network);
    try {
      // Version 5 would call itself at the machine's outer address.
      Object client = get(server, "nettyClientConfig");
      fieldOf(client, "isScanAvailableNameSrv").set(client, false);
    } catch (NoSuchFieldException inVersion4) {
      // It calls nobody.
    }
    server.initialize();
    confine(server.getRemotingServer(), port);
    server.start();
  }

  static void startBroker(String file, int port) throws Exception {
    BrokerController broker = BrokerStartup.createBrokerController(new String[] {"-c", file});
    confine(broker.getRemotingServer(), port);
    confine(fastServerOf(broker), 0);
    confineReplication(broker.getMessageStore());
    broker.start();
  }

  static void confineReplication(Object store) throws Exception {
    Field field = fieldOf(store, "haService");
    Object service = field.get(store);
    Class<?> type = field.getType();
    if (!type.isInterface()) {
      confineAcceptor(service);
      return;
    }
    // Version 5 makes its acceptor only while the store starts.
    InvocationHandler handler = (proxy, method, arguments) -> {
      if (method.getName().equals("start")) confineAcceptor(service);
      return method.invoke(service, arguments);
    };
    field.set(store, Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, handler));
  }

  static void confineAcceptor(Object service) throws Exception {
    Object acceptor = get(service, "acceptSocketService");
    fieldOf(acceptor, "socketAddressListen").set(acceptor, loopback(0));
  }

  static Object fastServerOf(BrokerController broker) throws Exception {
    try {
      return BrokerController.class.getMethod("getFastRemotingServer").invoke(broker);
    } catch (NoSuchMethodException inVersion4) {
      return get(broker, "fastRemotingServer");
    }
  }

  static void confine(Object server, int port) throws Exception {
    ServerBootstrap confined = new ServerBootstrap() {
      @Override
      public ServerBootstrap localAddress(SocketAddress wanted) {
        return super.localAddress(loopback(port));
      }
    };
    fieldOf(server, "serverBootstrap").set(server, confined);
  }

  static InetSocketAddress loopback(int port) {
    return new InetSocketAddress("127.0.0.1", port);
  }

  static Object get(Object owner, String name) throws Exception {
    return fieldOf(owner, name).get(owner);
  }

  static Field fieldOf(Object owner, String name) throws NoSuchFieldException {
    for (Class<?> type = owner.getClass(); type != null; type = type.getSuperclass()) {
      for (Field field : type.getDeclaredFields()) {
        if (!field.getName().equals(name)) continue;
        field.setAccessible(true);
        return field;
      }
    }
    throw new NoSuchFieldException(name);
  }
}
