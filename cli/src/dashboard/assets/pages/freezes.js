// Every freeze, for when the banner has no room for all.

import { call } from '../api.js';
import { h } from '../dom.js';
import { number } from '../format.js';
import { freezeNotice } from '../holds.js';
import { command, empty, heading } from '../parts.js';

export const load = () => call('freezes');

export const view = ({ total, rows }, { pulse }) => [
  heading({ title: 'Freezes' }),
  h(
    'section.freezes',
    null,
    rows.map((freeze) => freezeNotice(pulse, freeze)),
  ),
  total === 0 && h('div.card', null, empty('Nothing is frozen.')),
  total > rows.length &&
    empty(`These are the first ${rows.length} of ${number(total)}. See `, command('towline get freezes'), '.'),
];
