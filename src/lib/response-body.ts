/** The response with its body rewritten as it comes. `rewrite` is only given whole lines. */
export function rewritingLines(response: Response, rewrite: (lines: string) => string): Response {
  if (!response.body) return response;
  let partialLine = '';
  const lines = new TransformStream<string, string>({
    transform(text, controller) {
      const end = text.lastIndexOf('\n') + 1;
      if (end > 0) controller.enqueue(rewrite(partialLine + text.slice(0, end)));
      partialLine = end > 0 ? text.slice(end) : partialLine + text;
    },
    flush: (controller) => controller.enqueue(rewrite(partialLine)),
  });
  const body = response.body
    .pipeThrough(new TextDecoderStream())
    .pipeThrough(lines)
    .pipeThrough(new TextEncoderStream());
  return withBody(response, body);
}

export function withBody(response: Response, body: string | ReadableStream<Uint8Array>): Response {
  const headers = new Headers(response.headers);
  headers.delete('content-length');
  return new Response(body, { status: response.status, headers });
}
