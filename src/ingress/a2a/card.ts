import { ContentTypeNotSupportedError, ExtensionSupportRequiredError } from '@a2a-js/sdk/errors';
import { z } from 'zod';
import { entryOf } from '../../lib/collections.js';
import { metadataSchema } from '../../model/agents/a2a-schemas.js';
import type { Part } from '../../model/agents/a2a.js';
import { type Agent, cardOf } from '../../model/agents/agent.js';
import { servesV03 } from './call.js';

const DEFAULT_MODES = ['text/plain', 'application/json'];

/** An agent may have registered anything. What a strict client would choke on is left out. */
const ifValid = <Schema extends z.ZodType>(schema: Schema) => schema.optional().catch(undefined);
const text = ifValid(z.string().min(1));
const texts = ifValid(z.array(z.string()).min(1));
const listOf = <Schema extends z.ZodType>(item: Schema) =>
  ifValid(z.array(ifValid(item)).transform((items) => items.filter((each) => each !== undefined)));

/** Its own interfaces, security and signatures are not among these: callers talk to the mesh. */
const declaredSchema = z.object({
  name: text,
  description: text,
  version: text,
  documentationUrl: text,
  iconUrl: text,
  provider: ifValid(z.object({ organization: z.string(), url: z.string() })),
  defaultInputModes: texts,
  defaultOutputModes: texts,
  skills: listOf(
    z.object({
      id: z.string(),
      ...{ name: text, description: text },
      ...{ tags: texts, examples: texts, inputModes: texts, outputModes: texts },
    }),
  ),
  capabilities: ifValid(
    z.object({
      extensions: listOf(
        z.object({
          uri: z.string(),
          description: text,
          required: ifValid(z.boolean()),
          params: ifValid(metadataSchema),
        }),
      ),
    }),
  ),
});
type DeclaredCard = z.infer<typeof declaredSchema>;

const declarations = new WeakMap<Agent, DeclaredCard>();

function declaredBy(agent: Agent): DeclaredCard {
  return entryOf(declarations, agent, () => declaredSchema.parse(cardOf(agent)));
}

export interface CardOptions {
  /** The agent's base URL, without a slash at its end. */
  readonly url: string;
  readonly needsCredential: boolean;
  /** The reader may know only 0.3, and so gets that version's fields too. */
  readonly mayBeV03: boolean;
}

export function toCard(agent: Agent, { url, needsCredential, mayBeV03 }: CardOptions): object {
  const declared = declaredBy(agent);
  const { name = agent.name, description = `The agent ${name}`, skills = [] } = declared;
  const offered: typeof skills = skills.length > 0 ? skills : [{ id: agent.name, description }];
  const card = {
    ...declared,
    name,
    description,
    version: declared.version ?? '1.0.0',
    supportedInterfaces: [
      { url, protocolBinding: 'JSONRPC', protocolVersion: '1.0' },
      { url, protocolBinding: 'HTTP+JSON', protocolVersion: '1.0' },
      ...(servesV03(agent) ? [{ url, protocolBinding: 'JSONRPC', protocolVersion: '0.3' }] : []),
    ],
    // The mesh does both for any agent.
    capabilities: { ...declared.capabilities, streaming: true, pushNotifications: true },
    defaultInputModes: declared.defaultInputModes ?? DEFAULT_MODES,
    defaultOutputModes: declared.defaultOutputModes ?? DEFAULT_MODES,
    skills: offered.map((skill) => ({
      ...skill,
      name: skill.name ?? skill.id,
      description: skill.description ?? skill.name ?? skill.id,
      tags: skill.tags ?? [skill.id],
    })),
  };
  const isHybrid = mayBeV03 && servesV03(agent);
  return {
    ...card,
    ...(isHybrid && { url, preferredTransport: 'JSONRPC', protocolVersion: '0.3.0' }),
    ...(needsCredential && (isHybrid ? BEARER_V03 : BEARER)),
  };
}

const BEARER = {
  securitySchemes: { bearer: { httpAuthSecurityScheme: { scheme: 'Bearer' } } },
  securityRequirements: [{ schemes: { bearer: { list: [] } } }],
};
const BEARER_V03 = {
  securitySchemes: { bearer: { type: 'http', scheme: 'Bearer' } },
  security: [{ bearer: [] }],
};

/** An agent that declares no default modes takes anything, and a part without a type always passes. */
export function checkMediaTypes(agent: Agent, parts: readonly Part[]): void {
  const { defaultInputModes, skills = [] } = declaredBy(agent);
  if (!defaultInputModes) return;
  const modes = [...defaultInputModes, ...skills.flatMap(({ inputModes }) => inputModes ?? [])];
  const accepted = new Set(modes.map(essenceOf));
  const refused = parts.findIndex(({ mediaType }) => {
    if (!mediaType) return false;
    const essence = essenceOf(mediaType);
    const [family = ''] = essence.split('/');
    // Many cards say just `text`.
    return ![essence, family, `${family}/*`, '*/*'].some((mode) => accepted.has(mode));
  });
  if (refused < 0) return;
  throw new ContentTypeNotSupportedError(
    `the mediaType of parts[${refused}] is not among the agent's: ${[...accepted].join(', ')}`,
  );
}

function essenceOf(mediaType: string): string {
  return (mediaType.split(';', 1)[0] ?? '').trim().toLowerCase();
}

export function checkExtensions(agent: Agent, supported: readonly string[]): void {
  const missing = declaredBy(agent).capabilities?.extensions?.find(
    ({ uri, required }) => required && !supported.includes(uri),
  );
  if (missing) throw new ExtensionSupportRequiredError(`A2A-Extensions must name ${missing.uri}`);
}
