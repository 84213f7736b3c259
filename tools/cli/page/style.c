/* A class that stands for a colour sets --c, which shapes, swatches and bars all paint with. */
#include "sheet.h"

static const char colours[] =
    ":root{color-scheme:light dark;--page:#f4f5f7;--card:#fff;--ink:#1b2230;--faint:#5f6b7d;"
    "--rule:#e2e5ea;--live:#3373d6;--held:#b4cff5;--overhead:#b9c0cb;--alarm:#d12d3b;"
    "--free:#e4e8ee;--parked:#c6cedb}\n"
    "@media(prefers-color-scheme:dark){:root{--page:#0f1319;--card:#181e27;--ink:#e6eaf0;"
    "--faint:#96a2b4;--rule:#2a3340;--live:#4c8ef0;--held:#34588c;--overhead:#4a5566;"
    "--alarm:#ff6b76;--free:#2d3745;--parked:#465367}}\n"
    ".c0{--c:#3b7ddd}.c1{--c:#f0913a}.c2{--c:#2aa889}.c3{--c:#9a6ddb}.c4{--c:#e5679b}"
    ".c5{--c:#4cc0e0}.c6{--c:#93b838}.c7{--c:#b0714a}.c8{--c:#b3a48c}.c9{--c:#70819c}"
    ".c10{--c:#ecd04e}.c11{--c:var(--parked)}.c12{--c:var(--free)}\n"
    ".live{--c:var(--live)}.held{--c:var(--held)}.overhead{--c:var(--overhead)}"
    ".alarm{color:var(--alarm)}\n";

static const char layout[] =
    "*{box-sizing:border-box;margin:0}\n"
    "body{max-width:1160px;margin:auto;padding:24px;background:var(--page);color:var(--ink);"
    "font:14px/1.45 system-ui,sans-serif;display:grid;grid-template-columns:100%;gap:14px;"
    "align-content:start;overflow-wrap:anywhere}\n"
    "h1{font-size:22px}h2{font-size:15px}h3{font-size:13px;margin-top:10px}"
    "p,dt,th,small{color:var(--faint);font-weight:400}section>p{font-size:12px;margin-top:8px}\n"
    "section,dl>div{background:var(--card);border:1px solid var(--rule);border-radius:10px;"
    "padding:14px 18px;overflow-x:auto}\n"
    "dl,.pair{display:grid;gap:14px;grid-template-columns:repeat(auto-fit,minmax(160px,1fr))}"
    ".pair{grid-template-columns:repeat(auto-fit,minmax(min(100%,460px),1fr))}"
    "dt{font-size:12px}dd{font-size:20px;font-weight:600}\n"
    ".top,.keys{display:flex;flex-wrap:wrap;gap:2px 16px;align-items:baseline}"
    ".top{justify-content:space-between;margin-bottom:8px}.keys{font-size:12px;color:var(--faint)}"
    "\n"
    "i{display:inline-block;width:10px;height:10px;margin-right:6px;border-radius:2px;"
    "background:var(--c)}i.quota{width:16px;height:4px;border-top:2px dashed var(--alarm)}"
    "i.replayed,i.recorded{border:2px solid var(--alarm);border-radius:50%}"
    "i.replayed{background:var(--alarm)}i.segment{height:2px;width:16px;background:var(--faint)}"
    "i.tagged{width:18px;background:linear-gradient(90deg,#3b7ddd 33%,#f0913a 0 67%,#2aa889 0)}"
    "i.summit{border:2px solid "
    "var(--ink);border-radius:50%}i.peak{width:2px;background:var(--ink)}\n"
    "table{width:100%;border-collapse:collapse;font-size:13px;font-variant-numeric:tabular-nums}"
    "th{font-size:12px}th,td{padding:4px 0 4px 14px;text-align:right;white-space:nowrap}"
    "td{border-top:1px solid var(--rule)}.text{text-align:left;white-space:pre-wrap;min-width:90px}"
    "tr>:first-child{padding-left:0;text-align:left}\n"
    ".bar{position:relative;height:10px;min-width:80px;border-radius:3px;overflow:hidden}"
    ".bar "
    "b{position:absolute;left:0;height:100%;border-radius:2px;background:var(--c)}.wide{width:28%}"
    ".meter{height:14px;background:var(--free)}.bar .peak{border-right:2px solid var(--ink)}\n";

static const char drawings[] =
    "svg{display:block;width:100%;min-width:640px}text{font-size:11px;fill:var(--faint)}"
    "path,rect{fill:var(--c,none)}.grid{stroke:var(--rule)}\n"
    "path.quota{stroke:var(--alarm);stroke-width:1.5;stroke-dasharray:6 4}"
    "g.replayed,g.recorded{stroke:var(--alarm);stroke-width:1.5;fill:var(--card)}"
    "g.replayed{fill:var(--alarm)}.summit{fill:var(--card);stroke:var(--ink);stroke-width:1.5}"
    ".probe{--c:transparent}.probe rect:hover{fill:var(--ink);opacity:.12}\n"
    ".map rect:hover,.map g:hover{opacity:.6}.map>rect{stroke:var(--card);stroke-width:.6}"
    ".map g{shape-rendering:crispEdges}"
    ".map>.segment{--c:var(--faint);stroke:transparent;stroke-width:5}\n";

void write_style(FILE *out)
{
    fprintf(out, "<style>\n%s%s%s</style>\n", colours, layout, drawings);
}
