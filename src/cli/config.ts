import { loadSettings } from '../server/load-settings.js';
import { isExposed } from '../server/openness.js';
import { loadSecrets } from '../server/secrets.js';
import type { Settings } from '../server/settings.js';
import { type OutputOptions, report } from './output.js';
import { details } from './table.js';

type CheckOptions = OutputOptions & { readonly config?: string };

/** Checks the file and the variables as a start would, but opens no port, data folder or connection. */
export async function check(file: string | undefined, options: CheckOptions): Promise<void> {
  const settings = await loadSettings({ config: file ?? options.config }, process.env);
  const { tls } = await loadSecrets(settings);
  const { runtime, storage, security } = settings;
  const { principals, jwt, acl, quotas = {} } = security.gate;
  const ways = [principals && `${principals.length} principals`, jwt && 'JWT'].filter(Boolean);
  const summary = {
    listens: `${runtime.host}:${runtime.port}${tls ? ' with TLS' : ''}`,
    storage: storage.nats.servers.length > 0 ? `the cluster ${storage.nats.cluster}` : storage.data,
    credentials: ways.join(' and ') || `none: ${withoutCredentials(settings)}`,
    acl: acl ? `${acl.length} rules` : 'none: a principal may do anything in its tenant',
    quotas: Object.keys(quotas).join(', ') || 'none',
  };
  const warnings = warningsAbout(settings);
  await report(options, { ...summary, warnings }, [
    ...details(summary),
    ...warnings.map((warning) => `warning: ${warning}`),
    'the settings are valid',
  ]);
}

function withoutCredentials({ runtime, security }: Settings): string {
  if (runtime.tls.requireClientCertificate) return 'any certificate of the authority gets in';
  return isExposed(runtime) && !security.gate.open
    ? 'only the admin token gets in; --open lets in anyone'
    : 'traffic is open';
}

/** Settings that are valid, but most likely a mistake. */
function warningsAbout({ runtime, security }: Settings): string[] {
  const { principals = [], jwt, acl = [], quotas = {} } = security.gate;
  const names = new Set(['anonymous', ...principals.map(({ name }) => name)]);
  const tenants = new Set(['*', 'default', ...principals.map(({ tenant }) => tenant)]);
  const isName = (pattern: string) => !/^(?:role|scope):|\*$/.test(pattern);
  const unknown = [
    ...acl.flatMap(({ principal }, index) =>
      isName(principal) && !names.has(principal)
        ? `acl[${index}] is for ${principal}, which is no principal`
        : [],
    ),
    ...Object.keys(quotas).flatMap((tenant) =>
      tenants.has(tenant) ? [] : `quotas.${tenant} is for a tenant that has no principal`,
    ),
  ];
  const needsAuthority = principals.some(({ commonName }) => commonName) && !runtime.tls.caFile;
  return [
    // A JWT can name any principal and tenant.
    ...(jwt ? [] : unknown),
    ...(needsAuthority
      ? ['a principal has a commonName, but without runtime.tls.caFile no certificate is asked for']
      : []),
  ];
}
