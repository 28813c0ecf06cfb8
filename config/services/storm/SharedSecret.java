import java.io.IOException;
import java.util.Map;
import java.util.Optional;
import javax.security.sasl.Sasl;
import org.apache.storm.Config;
import org.apache.storm.security.auth.sasl.PasswordProvider;
import org.apache.storm.security.auth.sasl.SaslTransportPlugin;
import org.apache.storm.security.auth.sasl.SimpleSaslClientCallbackHandler;
import org.apache.storm.security.auth.sasl.SimpleSaslServerCallbackHandler;
import org.apache.storm.thrift.transport.TSaslClientTransport;
import org.apache.storm.thrift.transport.TSaslServerTransport;
import org.apache.storm.thrift.transport.TTransport;
import org.apache.storm.thrift.transport.TTransportException;
import org.apache.storm.thrift.transport.TTransportFactory;

/**
 * Storm's SASL transport, for callers who know the secret in storm.yaml. Storm's own digest plugin
 * works only on `localhost`, and its TLS does not carry code from one Nimbus to another.
 */
public final class SharedSecret extends SaslTransportPlugin {
  private static final String MECHANISM = "DIGEST-MD5";
  private static final String SERVICE = "storm";
  /** Encrypted, since a topology's settings hold the secret too. */
  private static final Map<String, String> PROTECTION = Map.of(Sasl.QOP, "auth-conf", Sasl.STRENGTH, "high");

  @Override
  protected TTransportFactory getServerTransportFactory(boolean impersonationAllowed) throws IOException {
    String[] owner = nameAndPassword();
    PasswordProvider passwords = name -> Optional.of(owner[1].toCharArray()).filter(any -> name.equals(owner[0]));
    var handler = new SimpleSaslServerCallbackHandler(false, passwords);
    return new TSaslServerTransport.Factory(MECHANISM, SERVICE, SERVICE, PROTECTION, handler);
  }

  @Override
  public TTransport connect(TTransport socket, String host, String asUser) throws IOException, TTransportException {
    String[] owner = nameAndPassword();
    var handler = new SimpleSaslClientCallbackHandler(owner[0], owner[1]);
    var transport = new TSaslClientTransport(MECHANISM, null, SERVICE, SERVICE, PROTECTION, handler, socket);
    transport.open();
    return transport;
  }

  private String[] nameAndPassword() throws IOException {
    if (conf.get(Config.STORM_ZOOKEEPER_TOPOLOGY_AUTH_PAYLOAD) instanceof String secret && secret.matches(".+:.+")) {
      return secret.split(":", 2);
    }
    throw new IOException("storm.yaml has no secret; use the one that `configure` completed");
  }
}
