"""The style sheet. It is escaped like any other text, so it can hold no angle bracket and no ampersand."""

_RULES = """
:root {
  color-scheme: light dark;
  --page: #f6f7f9; --card: #fff; --ink: #1b2230; --faint: #5d6779; --line: #e1e5ec;
  --kept: #3d6fd6; --removed: #c3d3f4; --added: #c2570c; --time: #8a63d2; --good: #12784a; --bad: #c22f3a;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #11141a; --card: #1a1f28; --ink: #e5e9f0; --faint: #9aa4b5; --line: #2c3340;
    --kept: #6494f5; --removed: #32436a; --added: #f0a35e; --time: #ab8cf0; --good: #56cf96; --bad: #ff8590;
  }
}
* { box-sizing: border-box; }
body { margin: 0; background: var(--page); color: var(--ink); font: 14px/1.5 Inter, system-ui, sans-serif; }
main { max-width: 1040px; margin: auto; padding: 28px 20px; display: flex; flex-direction: column; gap: 16px; }
h1 { margin: 0; font-size: 24px; line-height: 1.25; }
h2 { margin: 0 0 8px; font-size: 15px; }
p, ul { margin: 0; }
ul { padding-left: 18px; }
h1, li, td { overflow-wrap: anywhere; }
a { color: var(--kept); }
section, .figure { background: var(--card); border: 1px solid var(--line); border-radius: 10px; padding: 16px 20px; }
section { overflow-x: auto; }
summary { padding-top: 8px; color: var(--kept); cursor: pointer; }
.figures { display: grid; grid-template-columns: repeat(auto-fit, minmax(220px, 1fr)); gap: 16px; }
.figure strong { display: block; font-size: 24px; letter-spacing: -0.02em; }
table { width: 100%; border-collapse: collapse; }
th, td { padding: 5px 0 5px 18px; text-align: left; vertical-align: top; }
th:first-child, td:first-child { padding-left: 0; }
td:not(.number) { min-width: 16em; }
th { color: var(--faint); font-size: 12px; font-weight: 500; }
td { border-top: 1px solid var(--line); }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
td.number { width: 6em; }
code { font: 12.5px ui-monospace, monospace; }
small { display: block; font-size: 12px; }
small, .faint, .skipped { color: var(--faint); }
.fewer, .ok { color: var(--good); }
.more { color: var(--added); }
.failed { color: var(--bad); }
svg { display: block; width: 100%; min-width: 760px; font-size: 12.5px; font-variant-numeric: tabular-nums; }
svg text { fill: currentColor; }
svg line { stroke: var(--line); }
.kept { fill: var(--kept); }
.removed { fill: var(--removed); }
.added { fill: var(--added); }
.time { fill: var(--time); }
"""

STYLE = " ".join(_RULES.split())
