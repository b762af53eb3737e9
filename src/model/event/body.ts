import { asBuffer, withoutSpace } from '../../lib/json/text.js';
import { splitMembers } from '../json-split.js';
import { attributesOf } from './attributes.js';
import { JSON_MEDIA_TYPE } from './binary.js';
import { UNLIMITED } from './mesh-event.js';

const parse = (json: Uint8Array | undefined): unknown =>
  json && JSON.parse(asBuffer(json).toString());

/** The data of a validated event as binary mode carries it, JSON without its white space. */
export function bodyOf(json: Uint8Array): Buffer {
  const members = splitMembers(json, UNLIMITED);
  const base64 = parse(members.get('data_base64'));
  if (typeof base64 === 'string') return Buffer.from(base64, 'base64');
  const data = members.get('data');
  const { datacontenttype = 'application/json' } = attributesOf(json);
  const value = JSON_MEDIA_TYPE.test(String(datacontenttype)) ? undefined : parse(data);
  return typeof value === 'string' ? Buffer.from(value) : withoutSpace(data ?? new Uint8Array());
}
