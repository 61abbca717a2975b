// The pieces that pages are made of.

import { h } from './dom.js';
import { number, relative, sum, unquoted, words } from './format.js';
import { clusterHref, currentRoute, href, hrefWith, workHref } from './route.js';

// In the order in which they are drawn, from well to ill.
const TONES = {
  good: ['Healthy', 'Ready', 'Passed', 'Completed', 'Kept', 'Synced'],
  behind: ['Behind'],
  busy: ['Progressing', 'Soaking', 'Deleting', 'Removing'],
  idle: ['Pending', 'Superseded'],
  held: ['Held'],
  warn: ['Unknown', 'AwaitingApproval', 'Paused', 'RolledBack', 'Suspended', 'Stuck', 'NoData', 'Error'],
  ailing: ['Degraded'],
  bad: ['Failed', 'Diverged', 'NotReady', 'Halted', 'Breached', 'Failing'],
};
const ORDER = Object.values(TONES).flat();

export const tone = (state) => Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? 'idle';
export const badge = (state) => h('span.badge', { class: tone(state) }, words(state));
export const time = (at) => at && h('time', { datetime: at, title: new Date(at).toLocaleString() }, relative(at));
export const empty = (...text) => h('p.empty', null, text);
export const command = (text) => h('code', null, text);
/** A message, in which backticks mark a command. */
export const prose = (text = '') => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? command(part) : part));
export const clipped = (text) => h('span', { title: unquoted(text) }, prose(text));
export const nameLink = (name, href) => h('a.name', { href, title: name, 'data-stop': true }, name);

const present = (counts) =>
  Object.entries(counts)
    .filter(([, value]) => value > 0)
    .sort(([a], [b]) => ORDER.indexOf(a) - ORDER.indexOf(b));

/** Shares of a whole, from numbers by state. */
export function bar(counts) {
  const label =
    present(counts)
      .map(([state, value]) => `${number(value)} ${words(state)}`)
      .join(', ') || 'None';
  const share = ([state, value]) => h('span', { key: state, class: tone(state), '--share': value });
  return h('div.bar', { role: 'img', 'aria-label': label, title: label }, present(counts).map(share));
}

/** `link` gives the address for a state, if there is one. */
export function legend(counts, link) {
  const item = ([state, value]) =>
    h(
      link ? 'a.dot' : 'span.dot',
      { key: state, class: tone(state), href: link?.(state) },
      h('b', null, number(value)),
      ` ${words(state).toLowerCase()}`,
    );
  return h('div.legend', null, present(counts).map(item));
}

/** Assignments by state. `Behind` are the Pending ones that are Healthy with an earlier revision. */
export function tally({ targets, held, healthyBefore = 0, pending = 0, ...states } = {}) {
  const named = Object.entries(states).map(([state, n]) => [state[0].toUpperCase() + state.slice(1), n]);
  return { ...Object.fromEntries(named), Behind: healthyBefore, Pending: pending - healthyBefore };
}

export function progress({ status: { clusters = {} } }) {
  const { healthy = 0, healthyBefore = 0, targets } = clusters;
  const text = `${number(healthy + healthyBefore)} / ${number(targets)}`;
  const title = `${number(healthy)} Healthy with the latest revision, and ${number(healthyBefore)} with an earlier one`;
  const behind = healthyBefore > 0 && ` · ${number(healthyBefore)} behind`;
  return h('div.progress', null, bar(tally(clusters)), h('span', { title }, text, behind));
}

/** Each links to the `list` of all that have it. */
export function labels(pairs = {}, list) {
  const label = (text) =>
    h(list ? 'a.label' : 'span.label', { href: list && href([list], { selector: text }), tabindex: list && -1 }, text);
  const texts = Object.entries(pairs).map((pair) => pair.join('='));
  return h('span.labels', { title: list && texts.join('\n') }, texts.map(label));
}

/** The reason and the message of a status. */
export function why({ state, reason, message }) {
  const cause = reason && reason !== state && h('span.reason', null, reason);
  const rest = reason === 'Held' ? message?.replace(/^held /, '') : message;
  return h('span.why', { title: unquoted(message) }, cause, cause && ' ', prose(rest));
}

export function card(title, ...body) {
  return h('section.card', { key: title }, h('h2', null, title), body);
}

export function heading({ trail = [], title, state, aside }, ...below) {
  const crumb = ([text, target]) => [h('a', { href: target }, text), h('span', { 'aria-hidden': 'true' }, '/')];
  return h(
    'div.heading',
    null,
    h('div.title', null, trail.map(crumb), h('h1', null, title), state && badge(state), h('div.aside', null, aside)),
    below,
  );
}

/** Leaves out the pairs that have no value. */
export function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => value);
  return h(
    'dl.facts',
    null,
    known.map(([name, value]) => h('div', null, h('dt', null, name), h('dd', null, value))),
  );
}

/** A text field that is bound to a parameter of the address, also while the page for that is still loading. */
export function field(name, label, placeholder) {
  const oninput = ({ target }) => location.replace(hrefWith({ [name]: target.value }));
  const props = { key: name, name, type: 'search', value: currentRoute().params[name], placeholder, oninput };
  return h('input', { ...props, 'aria-label': label, autocomplete: 'off', spellcheck: 'false' });
}

/** The fields for a list's name and selector, and a choice of its states. */
export function filters(params, noun, counts, action) {
  const choice = (state, value) =>
    h(
      'a.choice',
      { key: state, href: hrefWith({ state }), 'aria-current': (params.state ?? '') === state && 'true' },
      h(state ? 'span.dot' : 'span', { class: state && tone(state) }, words(state) || 'All'),
      h('b', null, number(value)),
    );
  // The chosen state stays when nothing is left in it, or the list would be empty for no reason in sight.
  const states = present(counts);
  if (params.state && !states.some(([state]) => state === params.state)) states.push([params.state, 0]);
  return h(
    'div.filters',
    { role: 'search' },
    field('selector', `Label selector for ${noun}`, 'Selector: env=prod, tier in (web, api)'),
    field('search', `Name of ${noun}`, 'Name'),
    action,
    h(
      'div.choices',
      null,
      choice('', sum(counts)),
      states.map(([state, value]) => choice(state, value)),
    ),
  );
}

/** The first `limit` of the latest events. */
export function events({ rows, hasMore }, limit = rows.length) {
  const event = ({ id, time: at, actor, reason, work, cluster, message }) =>
    h(
      'li',
      { key: id, 'data-row': true },
      h(
        'div',
        null,
        h('span.reason', null, words(reason)),
        work && h('a', { href: workHref(work), 'data-stop': true }, work),
        cluster && h('a', { href: clusterHref(cluster), 'data-stop': true }, cluster),
        time(at),
      ),
      h('p', null, prose(message), actor && h('span', null, message ? ' · by ' : 'by ', actor)),
    );
  if (!rows.length) return empty('Nothing has happened yet.');
  const earlier =
    (hasMore || rows.length > limit) && h('li.quiet', null, 'For earlier ones, run ', command('towline events'));
  return h('ol.events', null, rows.slice(0, limit).map(event), earlier);
}
