const LEFT_OUT = '/…';

/** A URL as answers and logs may show it. Its path and query often hold a secret, and are left out. */
export function redactUrl(url: string): string {
  const { origin, pathname, search } = new URL(url);
  return pathname === '/' && search === '' ? origin : origin + LEFT_OUT;
}

/** Whether it was copied from an answer, and so is not the whole URL. */
export function isRedacted(url: string): boolean {
  return url.endsWith(LEFT_OUT);
}

/** For a library's error, which may quote a URL. */
export function redactUrlsIn(text: string): string {
  return text.replace(/https?:\/\/[^\s"']+/g, (url) => (URL.canParse(url) ? redactUrl(url) : url));
}
