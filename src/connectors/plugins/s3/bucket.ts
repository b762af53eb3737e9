import { paginateListObjectsV2, S3, S3ServiceException } from '@aws-sdk/client-s3';
import { hash } from 'node:crypto';
import { BadSetting, Busy } from '../../index.js';
import type { BucketConfig } from './settings.js';

const CONNECT_TIMEOUT_MS = 10_000;
const SILENCE_TIMEOUT_MS = 30_000;
/** An object is fetched in ranges, so that no response stays open while the mesh is slow. */
const RANGE_BYTES = 4 * 1024 * 1024;
const SLOW_DOWN_MS = 1000;

const KEYS = ['accessKeyId', 'secretAccessKey'];
const SETTINGS_BY_ERROR = new Map<string, string | string[]>([
  ['SignatureDoesNotMatch', KEYS],
  ['InvalidAccessKeyId', KEYS],
  ['CredentialsProviderError', 'workerCredentials'],
  ['AccessDenied', ['bucket', 'accessKeyId']],
  ['ExpiredToken', 'sessionToken'],
  ['InvalidToken', 'sessionToken'],
  ['NoSuchBucket', 'bucket'],
  ['PermanentRedirect', 'region'],
  ['AuthorizationHeaderMalformed', 'region'],
]);
const FAULTS_BY_ERROR = new Map([
  ['NoSuchKey', 'the object was deleted before it was read to its end'],
  ['PreconditionFailed', 'the object was replaced before it was read to its end'],
  ['InvalidObjectState', 'the object is archived'],
]);

/** One version of an object, as a listing has it. */
export interface ListedObject {
  readonly key: string;
  readonly timeMs: number;
  readonly etag: string;
  readonly size: number;
}

/** Trying again will not help with this object, and the others are not affected. */
export class UnreadableObject extends Error {}

export class S3Bucket {
  readonly #client: S3;
  readonly #name: string;
  readonly #options: { abortSignal: AbortSignal };

  constructor(config: BucketConfig, abortSignal: AbortSignal) {
    this.#name = config.bucket;
    this.#options = { abortSignal };
    this.#client = new S3({
      region: config.region,
      endpoint: config.endpoint,
      forcePathStyle: config.endpoint !== undefined,
      credentials: credentialsOf(config),
      maxAttempts: 1,
      // Many stores lack the newer checksums. All know Content-MD5.
      requestChecksumCalculation: 'WHEN_REQUIRED',
      responseChecksumValidation: 'WHEN_REQUIRED',
      requestHandler: { connectionTimeout: CONNECT_TIMEOUT_MS, socketTimeout: SILENCE_TIMEOUT_MS },
    });
  }

  /** In the order of their keys. */
  async *list(Prefix?: string, StartAfter?: string): AsyncGenerator<ListedObject> {
    // XML cannot hold every character that a key can.
    const request = { Bucket: this.#name, Prefix, StartAfter, EncodingType: 'url' } as const;
    try {
      for await (const page of paginateListObjectsV2(
        { client: this.#client },
        request,
        this.#options,
      )) {
        for (const { Key = '', LastModified, ETag = '', Size = 0 } of page.Contents ?? []) {
          const key = page.EncodingType ? decodeURIComponent(Key.replaceAll('+', ' ')) : Key;
          yield { key, timeMs: LastModified?.getTime() ?? 0, etag: ETag, size: Size };
        }
      }
    } catch (error) {
      rethrow(error as Error);
    }
  }

  /** The bytes of just that version, from an offset on. */
  async *read({ key, etag, size }: ListedObject, offset: number): AsyncGenerator<Uint8Array> {
    for (let start = offset; start < size; start += RANGE_BYTES) {
      const end = Math.min(size, start + RANGE_BYTES);
      const Range = `bytes=${start}-${end - 1}`;
      const request = { Bucket: this.#name, Key: key, IfMatch: etag, Range };
      const { Body } = await this.#client.getObject(request, this.#options).catch(rethrow);
      const bytes = await Body?.transformToByteArray();
      if (bytes?.length !== end - start)
        throw new Error(`the store did not send ${Range} of ${key}`);
      yield bytes;
    }
  }

  async put(Key: string, Body: Buffer, ContentType: string): Promise<void> {
    const ContentMD5 = hash('md5', Body, 'base64');
    const request = { Bucket: this.#name, Key, Body, ContentType, ContentMD5 };
    await this.#client.putObject(request, this.#options).catch(rethrow);
  }

  close(): void {
    this.#client.destroy();
  }
}

/** Given none, the SDK looks for the machine's own. */
function credentialsOf(config: BucketConfig) {
  const { accessKeyId = '', secretAccessKey = '', sessionToken, workerCredentials } = config;
  return workerCredentials ? undefined : { accessKeyId, secretAccessKey, sessionToken };
}

function rethrow(error: Error): never {
  const settings = SETTINGS_BY_ERROR.get(error.name);
  if (settings) throw new BadSetting(settings, error);
  const fault = FAULTS_BY_ERROR.get(error.name);
  if (fault) throw new UnreadableObject(fault, { cause: error });
  const isTooFast =
    error instanceof S3ServiceException &&
    (error.name === 'SlowDown' || error.$metadata.httpStatusCode === 429);
  throw isTooFast ? new Busy(SLOW_DOWN_MS, error.message) : error;
}
