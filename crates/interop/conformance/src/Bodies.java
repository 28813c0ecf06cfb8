import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.StringReader;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.hadoop.util.XMLUtils;
import org.w3c.dom.Element;
import org.w3c.dom.Node;
import org.xml.sax.InputSource;

/** Reads JSON and XML into maps and lists, whose facts show what a strict client would notice. */
final class Bodies {
  private static final ObjectMapper JSON = new ObjectMapper();
  /** Resources are alike wherever they appear, so only this one is compared in full. */
  private static final String IN_FULL = "maximum-resource-capability";
  private static final String SCHEMA_INSTANCE = "http://www.w3.org/2001/XMLSchema-instance";

  private Bodies() {}

  static Object json(String text) throws Exception {
    return tidy("", JSON.readValue(text, Object.class));
  }

  static Object xml(String text) throws Exception {
    var factory = XMLUtils.newSecureDocumentBuilderFactory();
    factory.setNamespaceAware(true);
    Element root = factory.newDocumentBuilder().parse(new InputSource(new StringReader(text))).getDocumentElement();
    return tidy("", Map.of(root.getTagName(), content(root)));
  }

  /** Elements that repeat become a list. */
  private static Object content(Element element) {
    Map<String, List<Object>> children = new TreeMap<>();
    if (element.hasAttributeNS(SCHEMA_INSTANCE, "type")) {
      children.put("xsi:type", List.of(element.getAttributeNS(SCHEMA_INSTANCE, "type")));
    }
    for (Node node = element.getFirstChild(); node != null; node = node.getNextSibling()) {
      if (node instanceof Element child) {
        children.computeIfAbsent(child.getTagName(), any -> new ArrayList<>()).add(content(child));
      }
    }
    if (children.isEmpty()) {
      return typed(element.getTextContent());
    }
    Map<String, Object> fields = new TreeMap<>();
    children.forEach((name, all) -> fields.put(name, all.size() == 1 ? all.get(0) : all));
    return fields;
  }

  private static Object typed(String text) {
    if (text.matches("-?\\d{1,18}")) {
      return Long.valueOf(text);
    } else if (text.matches("-?\\d+\\.\\d+([eE]-?\\d+)?")) {
      return Double.valueOf(text);
    }
    return text.matches("true|false") ? Boolean.valueOf(text) : text;
  }

  private static Object tidy(String name, Object value) throws Exception {
    if (value instanceof Map<?, ?> map) {
      if (map.containsKey("resourceInformations") && !name.equals(IN_FULL)) {
        return "<memory:" + map.get("memory") + ", vCores:" + map.get("vCores") + ">";
      }
      Map<String, Object> fields = new TreeMap<>();
      for (var field : map.entrySet()) {
        fields.put(field.getKey().toString(), tidy(field.getKey().toString(), field.getValue()));
      }
      return fields.isEmpty() ? "{}" : fields;
    } else if (value instanceof List<?> list) {
      List<Object> items = new ArrayList<>();
      for (Object item : list) {
        items.add(tidy(name, item));
      }
      return items.isEmpty() ? "[]" : items;
    } else if (value instanceof String text && name.equals("LiveNodeManagers")) {
      return json(text);
    } else if (value instanceof String text && !(typed(text) instanceof String)) {
      return "the text " + text;
    }
    return value instanceof Long number && number.toString().length() == 13 ? "a time" : value;
  }
}
