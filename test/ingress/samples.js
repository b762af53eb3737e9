import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseAllDocuments } from 'yaml';
import { sharedFixtures } from '../support/shared.js';

// A sample is an event's attributes and the bytes of its data, which no transport may change.

export const conformance = sharedFixtures('cloudevents');

export const ALL_BYTES = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));

const own = { specversion: '1.0', source: '/samples', type: 'sample' };

export const HARD_SAMPLES = [
  {
    attributes: { ...own, id: 'numbers', datacontenttype: 'application/json' },
    data: Buffer.from('{"ticks":637831257272814404,"price":1.10,"zero":-0.0,"text":"\\u00e9 é"}'),
  },
  {
    attributes: { ...own, id: 'bytes', datacontenttype: 'application/octet-stream' },
    data: ALL_BYTES,
  },
  {
    attributes: {
      ...own,
      id: 'attributes',
      subject: 'Zoë "100%" 🌎',
      time: '2024-05-17T09:30:00.123456789+05:30',
    },
    data: Buffer.alloc(0),
  },
];

export function conformanceSamples(...files) {
  return files
    .flatMap((file) =>
      parseAllDocuments(readFileSync(join(conformance.path, file), 'utf8'), { schema: 'failsafe' }),
    )
    .map((document) => {
      const { ContextAttributes, Data } = document.toJS();
      const { Extensions = {}, ...context } = ContextAttributes;
      // YAML ends a block with a line feed, which no attribute may hold.
      const extensions = Object.entries(Extensions).map(([name, value]) => [name, value.trim()]);
      const attributes = { ...context, ...Object.fromEntries(extensions) };
      return { attributes, data: Buffer.from(Data) };
    });
}

function isJson({ attributes }) {
  return /json/.test(attributes.datacontenttype);
}

/** The event in structured mode, on one line. */
export function structured(sample) {
  const { attributes, data } = sample;
  if (data.length === 0) return JSON.stringify(attributes);
  const member = isJson(sample)
    ? `"data":${data.toString().trim()}`
    : `"data_base64":"${data.toString('base64')}"`;
  return `${JSON.stringify(attributes).slice(0, -1)},${member}}`;
}

export function binaryHeaders({ attributes }) {
  return Object.fromEntries(
    Object.entries(attributes).map(([name, value]) =>
      name === 'datacontenttype' ? ['content-type', value] : [`ce-${name}`, encodeURI(value)],
    ),
  );
}

/** What must be equal. The data stays text, since parsing would round its numbers. */
export function essence(text) {
  const [, before, data] = /^(.*?)(?:,"data":(.*))?\}$/s.exec(text);
  return { members: JSON.parse(`${before}}`), data };
}
