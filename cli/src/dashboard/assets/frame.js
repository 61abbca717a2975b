// What surrounds every page: the sections, who is looking, the theme, and whether what is shown is current.

import { h } from './dom.js';
import { showKeys } from './keys.js';
import { command, prose, time } from './parts.js';
import { href } from './route.js';

const SECTIONS = [
  ['Overview', []],
  ['Grid', ['grid']],
  ['Clusters', ['clusters']],
  ['Works', ['works']],
  ['Sources', ['sources']],
];
const LINKS = {
  live: ['good', 'Live'],
  loading: ['busy', 'Loading'],
  unreachable: ['bad', 'Out of reach'],
  refused: ['bad', 'Refused'],
  stopped: ['bad', 'Stopped'],
  locked: ['warn', 'Locked'],
};

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem('theme') ?? 'system';
}

/** Between the system's theme, which it then follows, and the opposite one. */
function switchTheme() {
  if (localStorage.getItem('theme')) localStorage.removeItem('theme');
  else localStorage.setItem('theme', matchMedia('(prefers-color-scheme: dark)').matches ? 'light' : 'dark');
  applyTheme();
}

export function topBar(pulse, route) {
  const [tone, state] = LINKS[pulse.link];
  const section = ([name, path], index) =>
    h('a', { href: href(path), 'data-key': index + 1, 'aria-current': path[0] === route.path[0] && 'page' }, name);
  return [
    h('span.brand', null, h('img', { src: 'icon.svg', alt: '' }), 'Towline'),
    h('nav.tabs', { 'aria-label': 'Sections' }, SECTIONS.map(section)),
    pulse.user &&
      h(
        'span.who',
        null,
        h('b', { title: 'Workspace' }, pulse.workspace),
        h('span', null, [...new Set([pulse.user, pulse.role])].join(' · ')),
      ),
    h('span.dot', { key: 'link', id: 'link', class: tone, role: 'status' }, state),
    h('button.icon.theme', {
      'data-key': 't',
      'aria-label': 'Switch light and dark',
      title: 'Light or dark',
      onclick: switchTheme,
    }),
    h('button.icon', { 'data-key': '?', 'aria-label': 'Keys', title: 'Keys', onclick: showKeys }, '?'),
  ];
}

export function linkNotice({ link, problem }, lastLive) {
  const since = lastLive && [' The page was last current ', time(lastLive), '.'];
  const notice = (title, ...text) =>
    h('p.notice', { key: link, class: LINKS[link][0] }, h('b', null, title), ' ', text);
  const detail = problem && h('small', null, prose(problem));
  const start = command('towline dashboard');
  switch (link) {
    case 'unreachable':
      return notice('The broker is out of reach.', 'Trying again.', since, detail);
    case 'refused':
      return notice('The broker cannot be used.', 'Put the credential right and start ', start, ' again.', detail);
    case 'stopped':
      return notice('The dashboard has stopped.', 'Run ', start, ' again and open the address that it prints.', since);
    case 'locked':
      return notice('This page needs its key.', 'Open the address that ', start, ' printed. It is new at each start.');
  }
}
