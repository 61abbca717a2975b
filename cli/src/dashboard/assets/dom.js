// Describes elements, and brings the document in line with a description. Strings only ever become text nodes and
// attribute values. Elements are kept where they can be, and with them the focus, a selection and the scroll position.

// Characters that would reorder the text around them, or hide in it.
const DECEPTIVE = /[\u0000-\u0008\u000b-\u001f\u007f-\u009f\u202a-\u202e\u2066-\u2069]/g;
const plain = (value) => String(value).replace(DECEPTIVE, '\ufffd');
const described = new WeakMap();
/** What a user can change in an element, and what each is when it is not given. */
const EDITABLE = { value: '', checked: false };

const isPresent = (value) => value !== undefined && value !== null && value !== false;
const flatten = (children) => children.flat(Infinity).filter((child) => isPresent(child) && child !== '');

/** `h('a.quiet', {href}, 'text')`. Besides attributes, `props` takes `key`, `on...` handlers and `--custom` styles. */
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split('.');
  const names = [...classes, props?.class].filter(Boolean).join(' ');
  return { tag, props: { ...props, class: names || undefined }, children: flatten(children) };
}

const identity = (item) => (typeof item === 'object' ? `${item.tag} ${item.props.key ?? ''}` : 'text');

/** `parent` must hold nothing but what was rendered into it. */
export function render(parent, ...children) {
  const wanted = flatten(children);
  const spare = Map.groupBy(parent.childNodes, (node) => identity(described.get(node)));
  const nodes = wanted.map((item) => spare.get(identity(item))?.shift() ?? create(item));
  for (const unused of spare.values()) unused.forEach((node) => node.remove());
  nodes.forEach((node, index) => {
    update(node, wanted[index]);
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

function create(item) {
  return typeof item === 'object' ? document.createElement(item.tag) : document.createTextNode('');
}

function update(node, item) {
  if (typeof item !== 'object') {
    if (node.data !== plain(item)) node.data = plain(item);
    return;
  }
  const before = described.get(node)?.props ?? {};
  described.set(node, item);
  // A list must have its options before it can be given a value.
  render(node, item.children);
  for (const name of Object.keys({ ...before, ...item.props })) {
    if (name in EDITABLE || before[name] !== item.props[name]) set(node, name, item.props[name]);
  }
}

function set(element, name, value) {
  if (name === 'key') return;
  if (name.startsWith('on')) element[name] = value ?? null;
  else if (name.startsWith('--')) element.style.setProperty(name, value ?? '');
  else if (name in EDITABLE) setEditable(element, name, value ?? EDITABLE[name]);
  else if (isPresent(value)) element.setAttribute(name, value === true ? '' : plain(value));
  else element.removeAttribute(name);
}

/** Setting even the same text would move the caret. */
function setEditable(element, name, value) {
  if (element[name] !== value) element[name] = value;
}
