/** What each folder under src/ may import, besides itself. */
const LAYERS = {
  model: [],
  'storage/ports': ['model'],
  'storage/lmdb': ['model', 'storage/ports'],
  'storage/jetstream': ['model', 'storage/ports', 'transport/nats'],
  'storage/kafka': ['model', 'storage/ports'],
  'storage/rocketmq': ['model', 'storage/ports'],
  transport: ['model'],
  security: ['model'],
  observability: ['model'],
  'actors/runtime': ['model', 'storage/ports', 'transport'],
  'actors/topics': ['model', 'storage/ports', 'actors/runtime', 'security'],
  'actors/agents': ['model', 'storage/ports', 'actors/runtime', 'actors/topics', 'security'],
  decoding: ['model', 'storage/ports', 'framing'],
  mesh: ['model', 'storage/ports', 'actors', 'decoding', 'security', 'observability'],
  ingress: ['model', 'mesh'],
  client: ['model'],
  agent: ['model', 'client'],
  connectors: ['model', 'client', 'framing'],
  console: [],
  framing: [],
};

/** Plugins that speak to a broker through its back end, and what each may import besides. */
const BROKER_PLUGINS = {
  'connectors/plugins/broker': ['storage/ports'],
  'connectors/plugins/kafka': ['storage/ports', 'storage/kafka'],
  'connectors/plugins/rocketmq': ['storage/ports', 'storage/rocketmq'],
};

/** Only these put the parts together. */
const ASSEMBLY = ['cli/', 'server/', 'index\\.ts$'];

const folders = (names) => `^src/(${names.join('|')})/`;

export default {
  forbidden: [
    { name: 'no-cycles', severity: 'error', from: {}, to: { circular: true } },
    ...Object.entries(LAYERS).map(([layer, allowed]) => ({
      name: `layer-${layer.replace('/', '-')}`,
      comment: `src/${layer} may import only: ${allowed.join(', ') || 'itself'}`,
      severity: 'error',
      from: { path: folders([layer]), pathNot: folders(Object.keys(BROKER_PLUGINS)) },
      to: { path: '^src/', pathNot: folders([layer, ...allowed]) },
    })),
    ...Object.entries(BROKER_PLUGINS).map(([plugin, allowed]) => ({
      name: `layer-${plugin.replaceAll('/', '-')}`,
      severity: 'error',
      from: { path: folders([plugin]) },
      to: { path: '^src/', pathNot: folders(['connectors', ...LAYERS.connectors, ...allowed]) },
    })),
    {
      name: 'every-folder-has-a-layer',
      severity: 'error',
      from: {
        path: '^src/',
        pathNot: [folders(Object.keys(LAYERS)), `^src/(${ASSEMBLY.join('|')})`],
      },
      to: {},
    },
    {
      name: 'runtime-knows-no-events',
      severity: 'error',
      from: { path: '^src/actors/runtime/' },
      to: { path: '^src/model/(event|filter|subscription|topic)' },
    },
    {
      name: 'modern-ingress-knows-no-legacy-types',
      comment: 'Only src/ingress/index.ts, which mounts them, may import the legacy adapters.',
      severity: 'error',
      from: { path: '^src/(ingress|mesh|client)/', pathNot: '^src/ingress/(legacy/|index\\.ts$)' },
      to: { path: '^src/(ingress|model)/legacy/' },
    },
    {
      name: 'legacy-adapters-load-on-demand',
      severity: 'error',
      from: { path: '^src/', pathNot: '^src/ingress/eventmesh/(tcp|http|grpc)/' },
      to: { path: '^src/ingress/eventmesh/(tcp|http|grpc)/', dynamic: false },
    },
    {
      name: 'lmdb-stays-in-its-back-end',
      severity: 'error',
      from: { pathNot: '^src/storage/lmdb/' },
      to: { path: 'node_modules/lmdb/' },
    },
    {
      name: 'nats-stays-in-its-transport',
      severity: 'error',
      from: { pathNot: '^src/transport/nats/' },
      to: { path: 'node_modules/nats/' },
    },
    {
      name: 'actors-know-only-the-bus',
      severity: 'error',
      from: { path: '^src/actors/' },
      to: { path: '^src/transport/nats/' },
    },
    {
      name: 'client-runs-in-browsers',
      severity: 'error',
      from: { path: '^src/client/index\\.ts$' },
      to: {
        path: '^(node:)?(assert|buffer|crypto|events|fs|https?|net|os|path|stream|util|zlib)(/|$)',
        reachable: true,
      },
    },
    {
      name: 'framing-keeps-packages-behind-its-formats',
      severity: 'error',
      from: { path: '^src/framing/', pathNot: '^src/framing/(avro|protobuf)/' },
      to: { path: 'node_modules/' },
    },
    {
      name: 'framing-calls-no-registry-by-itself',
      severity: 'error',
      from: { path: '^src/framing/', pathNot: '^src/framing/registries/' },
      to: { path: '^src/framing/registries/' },
    },
    {
      name: 'no-dev-dependencies',
      severity: 'error',
      from: { path: '^src/' },
      // An optional peer is also installed for the tests.
      to: { dependencyTypes: ['npm-dev', 'npm-no-pkg'], dependencyTypesNot: ['npm-peer'] },
    },
  ],
  options: {
    tsPreCompilationDeps: true,
    tsConfig: { fileName: 'tsconfig.json' },
    doNotFollow: { path: 'node_modules' },
    enhancedResolveOptions: {
      exportsFields: ['exports'],
      conditionNames: ['import', 'node', 'default'],
    },
  },
};
