import {
  A2A_ERROR_CODE,
  A2AError,
  ERROR_INFO_TYPE,
  JsonRpcRequestMalformedError,
  RequestMalformedError,
  restStatusFor,
  TaskNotFoundError,
  toJsonRpcError,
  toRestErrorBody,
  UnsupportedOperationError,
} from '@a2a-js/sdk/errors';
import { type ErrorCode, MeshError, toErrorBody } from '../../model/errors.js';

/** For what A2A has no error of its own: the gate's refusals, limits and outages. */
const RPC_CODE_OF_THE_MESH = -32000;

const A2A_ERRORS: Partial<Record<ErrorCode, new (message: string) => A2AError>> = {
  TASK_NOT_FOUND: TaskNotFoundError,
  TASK_FINISHED: UnsupportedOperationError,
  INVALID_REQUEST: RequestMalformedError,
  INVALID_EVENT: RequestMalformedError,
  INVALID_NAME: RequestMalformedError,
  EGRESS_REFUSED: RequestMalformedError,
  TASK_CONFLICT: RequestMalformedError,
};

const STATUS_NAMES: Partial<Record<number, string>> = {
  401: 'UNAUTHENTICATED',
  403: 'PERMISSION_DENIED',
  404: 'NOT_FOUND',
  413: 'INVALID_ARGUMENT',
  429: 'RESOURCE_EXHAUSTED',
  503: 'UNAVAILABLE',
  507: 'RESOURCE_EXHAUSTED',
};

/** One failure as each binding gives it. */
export interface A2aFailure {
  readonly rpc: { readonly status: number; readonly error: object };
  readonly rest: { readonly status: number; readonly body: object };
}

export function envelopeError(code: keyof typeof A2A_ERROR_CODE, message: string): A2AError {
  return new JsonRpcRequestMalformedError({ message, envelopeCode: A2A_ERROR_CODE[code] });
}

/** Anything but an error of A2A's or of the mesh's is a bug, whose text is not shown. */
export function failureOf(error: unknown): A2aFailure {
  if (error instanceof MeshError) {
    const Translated = A2A_ERRORS[error.code];
    if (Translated) return failureOf(new Translated(error.message));
    // The agent is in the path here, and not in the body.
    if (error.code === 'UNKNOWN_AGENT')
      return failureOf(new MeshError('AGENT_NOT_FOUND', error.message));
  }
  if (error instanceof A2AError) {
    const status = restStatusFor(error);
    return {
      rpc: { status: 200, error: toJsonRpcError(error) },
      rest: { status, body: toRestErrorBody(error, status) },
    };
  }
  const { error: message, code: reason } = toErrorBody(error);
  const status = error instanceof MeshError ? error.status : 500;
  const details = [{ '@type': ERROR_INFO_TYPE, reason, domain: 'actormesh' }];
  const code = status === 500 ? A2A_ERROR_CODE.INTERNAL_ERROR : RPC_CODE_OF_THE_MESH;
  const name = STATUS_NAMES[status] ?? 'INTERNAL';
  return {
    rpc: { status, error: { code, message, data: details } },
    rest: { status, body: { error: { code: status, status: name, message, details } } },
  };
}
