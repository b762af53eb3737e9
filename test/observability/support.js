import { ADMIN_TOKEN } from '../support/api.js';
import { sendJson, startStub } from '../cli/support.js';

/** A node's metrics, as a map from `name{labels}` to the value. */
export async function scrape(api) {
  const { text } = await api.as(ADMIN_TOKEN).request('GET', '/metrics');
  return new Map(
    Array.from(text.matchAll(/^(\w.*) (\S+)$/gm), ([, series, value]) => [series, Number(value)]),
  );
}

/** A stand-in for an OTLP collector. `spans` grows, each with its `attributes` and `resource` as objects. */
export async function startCollector(t) {
  const spans = [];
  const plain = (list) =>
    Object.fromEntries(list.map(({ key, value }) => [key, Object.values(value)[0]]));
  const { url } = await startStub(t, (request, body, response) => {
    if (request.url !== '/v1/traces') return sendJson(response, 404, {});
    for (const { resource, scopeSpans } of JSON.parse(body).resourceSpans) {
      for (const span of scopeSpans.flatMap((scope) => scope.spans)) {
        spans.push({
          ...span,
          attributes: plain(span.attributes),
          resource: plain(resource.attributes),
        });
      }
    }
    sendJson(response, 200, {});
  });
  return { url, spans };
}

export const traceparentOf = (digit, flags = '01') =>
  `00-${digit.repeat(32)}-${digit.repeat(16)}-${flags}`;
