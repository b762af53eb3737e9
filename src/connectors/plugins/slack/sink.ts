import { ErrorCode, LogLevel, type WebAPICallError, WebClient } from '@slack/web-api';
import { BadSetting, Busy, Refused, type Sink } from '../../index.js';
import { isMisdirected } from '../common/web/request.js';
import { fill } from '../common/web/template.js';
import type { SinkConfig } from './settings.js';

/** Slack would cut a longer text short, and call it a success. */
const TEXT_LENGTH_MAX = 40_000;
/** No formatting, no mention made of a bare @name, and no visit by Slack to a link. */
const AS_PLAIN_TEXT = {
  mrkdwn: false,
  parse: 'none',
  link_names: false,
  unfurl_links: false,
  unfurl_media: false,
} as const;

const TEXT_ERRORS = new Set(['no_text', 'msg_too_long']);
const CHANNEL_ERRORS = new Set(['channel_not_found', 'not_in_channel', 'is_archived']);
const TOKEN_ERRORS = new Set([
  'not_authed',
  'invalid_auth',
  'account_inactive',
  'token_expired',
  'token_revoked',
  'missing_scope',
  'not_allowed_token_type',
]);

export const openSlackSink: Sink<SinkConfig> = async (config, { signal }) => {
  const client = new WebClient(config.token, {
    slackApiUrl: config.url,
    timeout: config.timeoutMs,
    retryConfig: { retries: 0 },
    rejectRateLimitedCalls: true,
    logLevel: LogLevel.ERROR,
    requestInterceptor: (request) => ({ ...request, signal }),
  });
  await client.auth.test().catch(rethrow);
  return {
    // Slack allows a channel about one message a second.
    concurrency: 1,
    async write(entry) {
      const text = escaped(fill(config.text, entry));
      if (text.length > TEXT_LENGTH_MAX)
        throw new Refused(`the text is over Slack's ${TEXT_LENGTH_MAX} characters`);
      const message = { channel: config.channel, text, ...AS_PLAIN_TEXT };
      await client.chat.postMessage(message).catch(rethrow);
    },
  };
};

/** These three make mentions and links, whether formatting is on or off. */
const escaped = (text: string) =>
  text.replaceAll('&', '&amp;').replaceAll('<', '&lt;').replaceAll('>', '&gt;');

function rethrow(thrown: unknown): never {
  const error = thrown as WebAPICallError;
  if (error.code === ErrorCode.RateLimitedError)
    throw new Busy(error.retryAfter * 1000, 'Slack answered 429');
  if (error.code === ErrorCode.HTTPError && isMisdirected(error.statusCode))
    throw new BadSetting('url', error);
  if (error.code !== ErrorCode.PlatformError) throw error;
  const { error: code } = error.data;
  if (TOKEN_ERRORS.has(code)) throw new BadSetting('token', error);
  if (CHANNEL_ERRORS.has(code)) throw new BadSetting('channel', error);
  throw TEXT_ERRORS.has(code) ? new Refused(`Slack answered ${code}`) : error;
}
