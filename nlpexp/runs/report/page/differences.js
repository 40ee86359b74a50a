// Two texts, with the words that only one of them has marked.

const UNSPACED = "\\p{sc=Han}\\p{sc=Hiragana}\\p{sc=Katakana}\\p{sc=Thai}";
const WORD = new RegExp(`[${UNSPACED}]\\p{M}*|(?:(?![${UNSPACED}])[\\p{L}\\p{M}\\p{N}'’])+|\\S`, "gu");

// For each side, the positions of its words in the longest sequence that both share.
function sharedWords(first, second) {
  const lengths = Array.from({ length: first.length + 1 }, () => new Uint16Array(second.length + 1));
  for (let a = first.length; a--;) {
    for (let b = second.length; b--;) {
      lengths[a][b] = first[a] === second[b] ? lengths[a + 1][b + 1] + 1 : Math.max(lengths[a + 1][b], lengths[a][b + 1]);
    }
  }
  const shared = [new Set(), new Set()];
  for (let a = 0, b = 0; a < first.length && b < second.length;) {
    if (first[a] === second[b]) {
      shared[0].add(a++);
      shared[1].add(b++);
    } else if (lengths[a + 1][b] >= lengths[a][b + 1]) a++;
    else b++;
  }
  return shared;
}

function differences(expected, found) {
  const sides = [expected, found].map(whole => [...whole.matchAll(WORD)]);
  const shared = sharedWords(...sides.map(words => words.map(([word]) => word)));
  return [expected, found].map((whole, side) => {
    const node = text();
    let at = 0;
    sides[side].forEach((match, position) => {
      if (shared[side].has(position)) return;
      const end = match.index + match[0].length, follows = position && !shared[side].has(position - 1);
      if (follows) node.lastChild.append(whole.slice(at, end));
      else node.append(whole.slice(at, match.index), element(side ? "ins" : "del", {}, match[0]));
      at = end;
    });
    node.append(whole.slice(at));
    return whole ? node : nothing("Nothing");
  });
}
