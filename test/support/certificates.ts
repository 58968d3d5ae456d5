import { execFileSync } from 'node:child_process';
import { freePort } from '../../lib/local/servers.ts';
import { lab } from './world.ts';

/** Without an issuer, it is an authority. */
export function certificate(name, issuer, host = 'IP:127.0.0.1') {
  const [cert, key] = [lab.path('cert.pem'), lab.path('key.pem')];
  const signing = issuer
    ? `-CA ${issuer.cert} -CAkey ${issuer.key} -addext basicConstraints=CA:FALSE ${host && `-addext subjectAltName=${host}`}`
    : '';
  const args = `req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=${name} -out ${cert} -keyout ${key} ${signing}`;
  execFileSync('openssl', args.trim().split(' '), { stdio: 'ignore' });
  return { cert, key };
}

export const tlsMysql = ({ cert, key }, { args = [], password } = {}) =>
  lab.mysql({ password, args: [`--ssl-cert=${cert}`, `--ssl-key=${key}`, ...args] });

export async function tlsRedis({ cert, key }, { args = [], password } = {}) {
  const port = await freePort();
  const tls = `--tls-port ${port} --tls-cert-file ${cert} --tls-key-file ${key} --tls-auth-clients no`;
  const { url } = await lab.redis({ password, args: [...tls.split(' '), ...args] });
  return { port, plainUrl: url, url: url.replace('redis:', 'rediss:').replace(/\d+$/, port) };
}
