// Numbers, times and selectors as text.

export const number = (value = 0) => value.toLocaleString('en-US');
export const count = (value = 0, noun) => `${number(value)} ${noun}${value === 1 ? '' : 's'}`;
export const sum = (counts) => Object.values(counts).reduce((total, value) => total + value, 0);
export const nodes = ({ nodes } = {}) => nodes && `${nodes.ready ?? 0} / ${nodes.total ?? 0}`;

/** "AwaitingApproval" as "Awaiting approval". */
export const words = (name = '') => name.replace(/(?<=[a-z])[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);

/** A status's message without its advice on which command to run, for where the page has the answer or a button. */
export const finding = ({ message = '' }) => message.split(/; (?:run `|`towline status )/)[0];

/** A message for a tooltip, which cannot show a command as code. */
export const unquoted = (text = '') => text.replace(/`([^`]+)`/g, '“$1”');

/** A check's value. JSON has those that are not finite as strings. */
export const measure = (value) => String(Number(Number(value).toPrecision(6)));

/** In the reader's time zone. */
export function clock(time) {
  const parts = { month: 'short', day: 'numeric', hour: '2-digit', minute: '2-digit', timeZoneName: 'short' };
  return new Date(time).toLocaleString('en-GB', parts);
}

/** What a freeze covers. */
export function scope({ cluster, labelSelector, work } = {}) {
  const clusters = cluster ? `cluster ${cluster}` : labelSelector && `clusters with ${labelSelector}`;
  return [work && `Work ${work}`, clusters].filter(Boolean).join(' on ') || 'every cluster';
}

/** The start of a commit's id or of a digest. */
export const shortRevision = (revision = '') => revision.slice(0, revision.indexOf(':') + 13);

export function relative(time) {
  const seconds = (Date.now() - new Date(time)) / 1000;
  const span = Math.abs(seconds);
  if (span < 10) return seconds > -2 ? 'just now' : 'in a moment';
  const [size, unit] = [
    [86400, 'd'],
    [3600, 'h'],
    [60, 'min'],
  ].find(([size]) => span >= 2 * size) ?? [1, 's'];
  // Seconds go in tens, so that a page at rest looks it.
  const whole = seconds > 0 ? Math.floor : Math.round;
  const text = `${size === 1 ? Math.floor(span / 10) * 10 : whole(span / size)} ${unit}`;
  return seconds > 0 ? `${text} ago` : `in ${text}`;
}

const SCALES = { n: 1e-9, u: 1e-6, m: 1e-3, k: 1e3, M: 1e6, G: 1e9, T: 1e12, P: 1e15, E: 1e18 };
const BINARY = ['Ki', 'Mi', 'Gi', 'Ti', 'Pi', 'Ei'];

/** A Kubernetes quantity; 0 if it is not one. */
export function quantity(text = '') {
  const [, digits, suffix] = text.match(/^(.*\d)(\D*)$/) ?? [];
  return Number(digits) * (SCALES[suffix] ?? 1024 ** (BINARY.indexOf(suffix) + 1)) || 0;
}

export function amount(resource, value) {
  const power = /memory|storage|hugepages/.test(resource) ? Math.floor(Math.log2(value || 1) / 10) : 0;
  const scaled = (value / 1024 ** power).toLocaleString('en-US', { maximumFractionDigits: 1 });
  return BINARY[power - 1] ? `${scaled} ${BINARY[power - 1]}B` : scaled;
}

export function selector({ matchLabels = {}, matchExpressions = [] }) {
  const term = ({ key, operator, values = [] }) =>
    ({ Exists: key, DoesNotExist: `!${key}` })[operator] ?? `${key} ${operator.toLowerCase()} (${values})`;
  return [...Object.entries(matchLabels).map((pair) => pair.join('=')), ...matchExpressions.map(term)].join(', ');
}

export function placement({ clusters = [], selector: labels = {}, claimSelector = {}, count: chosen, ...more } = {}) {
  const named = clusters.length > 3 ? count(clusters.length, 'named cluster') : clusters.join(', ');
  const claims = selector(claimSelector);
  const where = [named, selector(labels), claims && `claiming ${claims}`].filter(Boolean).join(' · ') || 'all clusters';
  const by = more.divideReplicas?.by?.toLowerCase();
  const details = [more.fit && 'where it fits', by && `divided by ${by}`];
  return [chosen ? `${chosen} of ${where}` : where, ...details].filter(Boolean).join(' · ');
}
