import type { PushConfig } from '../model/agents/task.js';
import { MeshError } from '../model/errors.js';
import { checkLabel } from '../model/names.js';
import type { EgressPolicy } from '../security/egress-policy.js';
import { checkUrl } from '../security/egress.js';

const FIT_FOR_A_HEADER = /^[ -~]{0,4096}$/;
const URL_LENGTH_MAX = 4096;

export function checkPushConfig(
  egress: EgressPolicy,
  { id, url, token, authentication }: PushConfig,
): void {
  checkLabel(id, 'the id of a push configuration');
  if (url.length > URL_LENGTH_MAX)
    throw new MeshError('INVALID_REQUEST', `url is longer than ${URL_LENGTH_MAX} characters`);
  checkUrl(egress, url);
  for (const [field, text = ''] of Object.entries({ token, ...authentication })) {
    if (!FIT_FOR_A_HEADER.test(text))
      throw new MeshError(
        'INVALID_REQUEST',
        `${field} must be at most 4,096 printable ASCII characters`,
      );
  }
}
