import com.fasterxml.jackson.databind.ObjectMapper;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.Callable;

/** `http METHOD ADDRESS/PATH [JSON]`. Redirects are not followed, and only a body of JSON is compared. */
final class Http {
  private static final HttpClient CLIENT = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
  private static final ObjectMapper JSON = new ObjectMapper();

  private Http() {}

  static Action prepare(String method, String arguments) {
    String[] parts = arguments.split(" ", 2);
    var request = HttpRequest.newBuilder(URI.create("http://" + parts[0])).timeout(Stage.TIMEOUT);
    if (parts.length == 2) {
      request.header("Content-Type", "application/json").method(method, BodyPublishers.ofString(parts[1]));
    } else {
      request.method(method, BodyPublishers.noBody());
    }
    Callable<Object> call = () -> send(request.build());
    return method.equals("GET") ? Action.look(call) : Action.once(call);
  }

  private static Object send(HttpRequest request) throws Exception {
    var response = CLIENT.send(request, BodyHandlers.ofString());
    Map<String, Object> answer = new HashMap<>(Map.of("status", response.statusCode()));
    response.headers().firstValue("Location").ifPresent(to -> answer.put("location", request.uri().resolve(to).toString()));
    if (response.headers().firstValue("Content-Type").orElse("").startsWith("application/json")) {
      answer.put("body", JSON.readValue(response.body(), Object.class));
    }
    return answer;
  }
}
