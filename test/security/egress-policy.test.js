// Everything here is a pure function of text: nothing is resolved and nothing connects.
import t from 'tap';
import { checkUrl, createEgressPolicy, mayConnect } from '../../dist/src/security/egress-policy.js';

const NOTHING_LISTED = createEgressPolicy([]);
const words = (text) => text.trim().split(/\s+/);
const refusal = (message) => ({ code: 'EGRESS_REFUSED', message });

t.test('a host that is not public is refused, however it is spelled', (t) => {
  for (const host of words(`
    127.0.0.1 127.1 2130706433 0x7f.1 0177.0.0.1 127.0.0.1. %31%32%37.0.0.1 ①②⑦.0.0.1
    localhost LOCALHOST. app.localhost 0 10.1.2.3 172.16.0.0 172.31.255.255 192.168.0.1
    169.254.0.1 100.64.0.0 100.127.255.255 192.0.0.1 198.19.0.1 203.0.113.1 224.0.0.1
    255.255.255.255 [::] [::1] [0:0:0:0:0:0:0:1] [fe80::1] [fec0::1] [fd00::1] [ff02::1]
    [::ffff:127.0.0.1] [::ffff:a00:1] [::127.0.0.1] [::ffff:0:a00:1] [64:ff9b::10.0.0.1]
    [64:ff9b:1::1] [2002:7f00:1::] [2002:c0a8:101::1] [2001::1] [2001:db8::1]
  `)) {
    t.throws(() => checkUrl(NOTHING_LISTED, `http://${host}/`), refusal('not a public host'), host);
  }
  t.end();
});

t.test('public addresses and ordinary names pass', (t) => {
  for (const host of words(`
    example.com localhost.example.com notlocalhost 11.0.0.0 172.15.255.255 172.32.0.0
    100.63.255.255 100.128.0.0 [2600::1] [::ffff:b00:1] [64:ff9b::b00:1] [2002:b00:1::]
  `)) {
    t.equal(checkUrl(NOTHING_LISTED, `https://${host}/hook`).href, `https://${host}/hook`);
  }
  t.end();
});

t.test('only plain http and https URLs pass', (t) => {
  for (const [url, message] of [
    ['/hook', /^the URL is not a valid absolute URL$/],
    ['ftp://example.com/', /must start with http/],
    ['https://user@example.com/', /must not hold a user or password/],
    ['https://:hunter2@example.com/', /^(?!.*hunter2).*must not hold a user or password/],
  ]) {
    t.throws(() => checkUrl(NOTHING_LISTED, url), refusal(message), url);
  }
  t.end();
});

t.test('a refusal suggests an entry that allows the URL', (t) => {
  for (const [url, entry] of [
    ['http://0x7f.1/', '127.0.0.1:80'],
    ['https://[::1]/', '[::1]:443'],
    ['http://app.localhost.:3000/', 'app.localhost.:3000'],
  ]) {
    const advice = `add "${entry}" to security.gate.egressAllow`;
    t.throws(() => checkUrl(NOTHING_LISTED, url), refusal(advice));
    t.doesNotThrow(() => checkUrl(createEgressPolicy([entry]), url));
  }
  t.end();
});

t.test('an entry allows what it names and no more', (t) => {
  for (const [entry, allowed, refused] of [
    ['127.0.0.1', '127.0.0.1:9 localhost [::ffff:127.0.0.1]', '127.0.0.2 [::1]'],
    ['127.0.0.1:80', '127.0.0.1 localhost', '127.0.0.1:81 localhost:81'],
    ['LocalHost', 'localhost:9 localhost.', '127.0.0.1 app.localhost'],
    ['10.0.0.0/24', '10.0.0.255', '10.0.1.0 localhost'],
    ['10.0.0.0/8:8080', '10.9.9.9:8080', '10.9.9.9'],
    ['::1', '[::1]:9 localhost', '127.0.0.1'],
    ['[::1]:81', '[::1]:81', '[::1]'],
    ['fd00::/8', '[fd12::1]', '[fc00::1]'],
    ['[fd00::/8]:81', '[fd12::1]:81', '[fd12::1]'],
  ]) {
    const check = (host) => () => checkUrl(createEgressPolicy([entry]), `http://${host}/`);
    for (const host of words(allowed)) t.doesNotThrow(check(host), `${entry} allows ${host}`);
    for (const host of words(refused)) {
      t.throws(check(host), refusal('not a public host'), `${entry} refuses ${host}`);
    }
  }
  t.end();
});

t.test('a name is judged by its address, unless it is listed itself', (t) => {
  const policy = createEgressPolicy(['büro.test:80']);
  t.ok(mayConnect(policy, new URL('http://büro.test/'), '10.0.0.1'));
  t.notOk(mayConnect(policy, new URL('https://büro.test/'), '10.0.0.1'));
  t.ok(mayConnect(policy, new URL('http://other.test/'), '11.0.0.1'));
  for (const address of ['10.0.0.1', '::ffff:10.0.0.1', 'fe80::1%eth0', 'nonsense']) {
    t.notOk(mayConnect(policy, new URL('http://other.test/'), address), address);
  }
  t.end();
});

t.test('a bad entry is named', (t) => {
  for (const entry of [
    '',
    'two words',
    ...words(`
      * *.example.com .example.com http://example.com example.com/8 user@example.com 10.1
      10.0.0.256 10.0.0.0/33 10.0.0.0/ ::/129 host: host:0 host:65536 host:http [host]:80 [::1
    `),
  ]) {
    const expected = { code: 'INVALID_CONFIG', message: `egressAllow: "${entry}" is not` };
    t.throws(() => createEgressPolicy(['localhost', entry]), expected, entry);
  }
  t.end();
});
