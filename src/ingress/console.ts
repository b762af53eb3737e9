import { readFile } from 'node:fs/promises';
import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import { MeshError } from '../model/errors.js';
import type { App } from './routing.js';

const FOLDER = new URL('../console/', import.meta.url);
const FILE_NAME = /^[a-z-]+\.(html|css|js|svg)$/;
const TYPES: Record<string, string> = {
  html: 'text/html',
  css: 'text/css',
  js: 'text/javascript',
  svg: 'image/svg+xml',
};

/** The page shows other people's text, so even a slip of ours must not let that run or load anything. */
const HEADERS = {
  'content-security-policy':
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
  'x-content-type-options': 'nosniff',
  'referrer-policy': 'no-referrer',
  'cache-control': 'no-cache',
};

async function send(reply: FastifyReply, name: string): Promise<FastifyReply> {
  const type = TYPES[FILE_NAME.exec(name)?.[1] ?? ''];
  const bytes = type && (await readFile(new URL(name, FOLDER)).catch(() => undefined));
  if (!bytes) throw new MeshError('ROUTE_NOT_FOUND', 'the console has no such file');
  return reply.headers(HEADERS).type(`${type}; charset=utf-8`).send(bytes);
}

/** The console's own files. Its addresses are relative, so that it works behind a proxy's prefix. */
export function consoleRoutes(app: App): void {
  const schema = { hide: true };
  app.get('/console', { schema }, (_, reply) => send(reply, 'index.html'));
  app.get('/console/', { schema }, (_, reply) => reply.redirect('../console'));
  app.get(
    '/console/:file',
    { schema: { ...schema, params: z.object({ file: z.string() }) } },
    (request, reply) => send(reply, request.params.file),
  );
}
