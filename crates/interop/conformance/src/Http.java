import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.Callable;

/** `http METHOD ADDRESS/PATH [BODY]`, which asks for JSON, and likewise `xml` and `text`. Redirects are not followed. */
final class Http {
  private static final HttpClient CLIENT = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
  private static final Map<String, String> ACCEPTED =
      Map.of("http", "application/json", "xml", "application/xml", "text", "text/plain");
  /** The user who gives no name. */
  private static final String NOBODY = "nobody";

  private Http() {}

  static Action prepare(String user, String verb, String method, String arguments) {
    String[] parts = arguments.split(" ", 2);
    String name = user.equals(NOBODY) ? "" : (parts[0].contains("?") ? "&" : "?") + "user.name=" + user;
    var request = HttpRequest.newBuilder(URI.create("http://" + parts[0] + name)).timeout(Stage.TIMEOUT);
    request.header("Accept", ACCEPTED.get(verb));
    if (parts.length == 2) {
      String type = parts[1].startsWith("<") ? "xml" : parts[1].startsWith("{") ? "json" : "x-www-form-urlencoded";
      request.header("Content-Type", "application/" + type).method(method, BodyPublishers.ofString(parts[1]));
    } else {
      request.method(method, BodyPublishers.noBody());
    }
    Callable<Object> call = () -> send(request.build());
    return method.equals("GET") ? Action.look(call) : Action.once(call);
  }

  private static Object send(HttpRequest request) throws Exception {
    var response = CLIENT.send(request, BodyHandlers.ofString());
    Map<String, Object> answer = new HashMap<>(Map.of("status", response.statusCode()));
    response.headers().firstValue("Location").ifPresent(to -> answer.put("location", location(request, to)));
    String type = response.headers().firstValue("Content-Type").orElse("");
    String body = response.body().strip();
    if (type.contains("json") && body.startsWith("{")) {
      answer.put("body", Bodies.json(body));
    } else if (type.contains("xml") && body.startsWith("<")) {
      answer.put("xml", Bodies.xml(body));
    } else if (!body.isEmpty() && !type.contains("html")) {
      // Hadoop sends some plain sentences under the type that was asked for.
      answer.put("message", body);
    }
    return answer;
  }

  private static String location(HttpRequest request, String to) {
    return request.uri().resolve(to).toString().replaceFirst("\\?user.name=\\w+$", "");
  }
}
