import { sendJson, startStub } from '../cli/support.js';

/** A stand-in for a Confluent registry. `schemas` may be replaced, `status` makes it fail, and it answers only once `held` has resolved. */
export async function startRegistry(t, schemas) {
  const registry = { schemas, requests: [], status: undefined };
  const { url } = await startStub(t, async (request, _body, response) => {
    registry.requests.push([request.url, request.headers.authorization]);
    await registry.held;
    if (registry.status) return sendJson(response, registry.status, { message: 'no' });
    const [, , kind, name, version] = request.url.split('?')[0].split('/').map(decodeURIComponent);
    const found = registry.schemas.find((each) =>
      version
        ? each.subject === kind && each.version === Number(version)
        : String(each[kind.slice(0, -1)]) === name,
    );
    if (!found) return sendJson(response, 404, { error_code: 40403, message: 'Schema not found' });
    const { schema, format, references } = found;
    sendJson(response, 200, {
      schema,
      references,
      ...(format !== 'AVRO' && { schemaType: format }),
    });
  });
  return Object.assign(registry, { url });
}
