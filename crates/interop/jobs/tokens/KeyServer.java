import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.URI;
import java.security.GeneralSecurityException;
import java.util.ArrayList;
import java.util.EnumSet;
import java.util.List;
import java.util.Map;
import javax.servlet.DispatcherType;
import javax.servlet.http.HttpServlet;
import javax.servlet.http.HttpServletRequest;
import javax.servlet.http.HttpServletResponse;
import org.apache.commons.codec.binary.Base64;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.crypto.key.CachingKeyProvider;
import org.apache.hadoop.crypto.key.KeyProvider;
import org.apache.hadoop.crypto.key.KeyProviderCryptoExtension;
import org.apache.hadoop.crypto.key.KeyProviderCryptoExtension.EncryptedKeyVersion;
import org.apache.hadoop.crypto.key.KeyProviderFactory;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.token.delegation.web.DelegationTokenAuthenticationFilter;
import org.apache.hadoop.security.token.delegation.web.HttpUserGroupInformation;
import org.apache.hadoop.util.KMSUtil;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.servlet.ServletContextHandler;
import org.eclipse.jetty.servlet.ServletHolder;

/**
 * Stands in for Hadoop's KMS, with one key. SPNEGO, tokens, proxy users and the encryption of keys
 * are Hadoop's own classes; only the three routes that HDFS needs are written here.
 *
 * <p>Arguments: the port, the principal, its keytab, the name rules, and a token's seconds.
 */
public final class KeyServer extends HttpServlet {
  static final String KEY = "key";
  private static final long serialVersionUID = 1;
  private static final long CACHE_MS = 3_600_000;
  private static final ObjectMapper JSON = new ObjectMapper();
  private static KeyProviderCryptoExtension keys;

  public static void main(String[] args) throws Exception {
    var conf = new Configuration();
    conf.set("hadoop.security.authentication", "kerberos");
    conf.set("hadoop.security.auth_to_local", args[3]);
    UserGroupInformation.setConfiguration(conf);
    var store = URI.create("jceks://file" + System.getProperty("user.dir") + "/keys.jceks");
    KeyProvider provider = KeyProviderFactory.get(store, conf);
    provider.createKey(KEY, KeyProvider.options(conf));
    // Each read of the store derives a key from its password, which is slow on purpose.
    var cached = new CachingKeyProvider(provider, CACHE_MS, CACHE_MS);
    keys = KeyProviderCryptoExtension.createKeyProviderCryptoExtension(cached);

    var context = new ServletContextHandler();
    context.setContextPath("/kms");
    context.addServlet(new ServletHolder(new KeyServer()), "/v1/*");
    var requests = EnumSet.of(DispatcherType.REQUEST);
    context
        .addFilter(DelegationTokenAuthenticationFilter.class, "/*", requests)
        .setInitParameters(
            Map.of(
                "type", "kerberos",
                "kerberos.principal", args[1],
                "kerberos.keytab", args[2],
                "kerberos.name.rules", args[3],
                "signer.secret.provider", "random",
                "delegation-token.token-kind", "kms-dt",
                "delegation-token.renew-interval.sec", args[4],
                "proxyuser.yarn.hosts", "*",
                "proxyuser.yarn.users", "*"));
    var server = new Server(new InetSocketAddress("127.0.0.1", Integer.parseInt(args[0])));
    server.setHandler(context);
    server.start();
    System.out.println("ready");
  }

  @Override
  protected void service(HttpServletRequest request, HttpServletResponse response)
      throws IOException {
    if (request.getMethod().equals("OPTIONS")) {
      return;
    }
    try {
      response.setContentType("application/json");
      JSON.writeValue(response.getOutputStream(), answer(request));
    } catch (GeneralSecurityException failure) {
      throw new IOException(failure);
    }
  }

  private static Object answer(HttpServletRequest request)
      throws IOException, GeneralSecurityException {
    String[] path = request.getPathInfo().split("/");
    if (path[3].equals("_metadata")) {
      var key = keys.getMetadata(path[2]);
      return Map.of(
          "cipher", key.getCipher(),
          "length", key.getBitLength(),
          "created", key.getCreated().getTime(),
          "versions", key.getVersions());
    }
    if (request.getParameter("eek_op").equals("generate")) {
      List<Object> generated = new ArrayList<>();
      while (generated.size() < Integer.parseInt(request.getParameter("num_keys"))) {
        generated.add(KMSUtil.toJSON(keys.generateEncryptedKey(path[2])));
      }
      return generated;
    }
    var user = HttpUserGroupInformation.get();
    System.out.printf(
        "decrypted for %s by %s%n", user.getShortUserName(), user.getAuthenticationMethod());
    var body = JSON.readTree(request.getInputStream());
    var encrypted =
        EncryptedKeyVersion.createForDecryption(
            body.get("name").asText(),
            path[2],
            Base64.decodeBase64(body.get("iv").asText()),
            Base64.decodeBase64(body.get("material").asText()));
    return KMSUtil.toJSON(keys.decryptEncryptedKey(encrypted));
  }
}
