import { execFile, spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { basename, delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

const TOOLS = fileURLToPath(new URL('../../.tools/', import.meta.url));
const PLUGIN = 'org.apache.maven.plugins:maven-dependency-plugin:3.8.1';

export const NO_MAVEN = 'this needs java and mvn on PATH';

export const hasMaven = () => ['java', 'mvn'].every((name) => !spawnSync(name, ['-version']).error);

function pomOf(coordinates) {
  const dependencies = coordinates.map((coordinate) => {
    const [, group, artifact, version] = /^([\w.-]+):([\w.-]+):([\w.-]+)$/.exec(coordinate) ?? [];
    if (!version) throw new Error(`"${coordinate}" is not of the form group:artifact:version`);
    return `<dependency><groupId>${group}</groupId><artifactId>${artifact}</artifactId><version>${version}</version></dependency>`;
  });
  return `<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>actormesh</groupId><artifactId>server</artifactId><version>0</version>
  <dependencies>${dependencies.join('\n')}</dependencies>
</project>`;
}

async function install(coordinates, folder) {
  await mkdir(TOOLS, { recursive: true });
  // Through a folder of its own, since two test files may get here at once.
  const draft = await mkdtemp(join(TOOLS, 'install-'));
  try {
    await writeFile(join(draft, 'pom.xml'), pomOf(coordinates));
    await promisify(execFile)(
      'mvn',
      [
        ...['--batch-mode', '--quiet', `${PLUGIN}:copy-dependencies`, `${PLUGIN}:build-classpath`],
        ...['-DincludeScope=runtime', '-DoutputDirectory=.', '-Dmdep.outputFile=order'],
      ],
      { cwd: draft },
    ).catch((error) => {
      // Maven reports on standard output, which the error's message leaves out.
      throw new Error(`${error.message}\n${error.stdout ?? ''}`, { cause: error });
    });
    await rename(draft, folder).catch((error) => {
      if (!existsSync(folder)) throw error;
    });
  } finally {
    await rm(draft, { recursive: true, force: true });
  }
}

/**
 * The class path of pinned Maven artifacts (`group:artifact:version`) and of what they need at run
 * time, in Maven's order. They are fetched into .tools/ once for each list of coordinates.
 */
export async function classPathOf(name, coordinates) {
  const digest = createHash('sha256').update(coordinates.join()).digest('hex').slice(0, 8);
  const folder = join(TOOLS, `${name}-${digest}`);
  if (!existsSync(folder)) {
    console.error(`Fetching ${name} from Maven Central into .tools/`);
    await install(coordinates, folder);
  }
  const order = await readFile(join(folder, 'order'), 'utf8');
  return order
    .split(delimiter)
    .map((jar) => join(folder, basename(jar)))
    .join(delimiter);
}
