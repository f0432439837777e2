/* Text, numbers and the style sheet. */
#include "report/report.h"

#include <math.h>

void put_html(struct writer *out, const char *text)
{
    static const char *const escapes[] = {"&",  "&amp;",  "<", "&lt;",  ">", "&gt;",
                                          "\"", "&quot;", "'", "&#39;", NULL};
    put_visibly(out, text ? text : "", escapes);
}

const char *number_text(double value, int digits, char *buffer)
{
    if (!isfinite(value))
        return isnan(value) ? "NaN" : value > 0 ? "∞" : "-∞";
    bool is_whole = fabs(value) >= pow(10, digits) - 0.5 && fabs(value) < 99999.5;
    snprintf(buffer, NUMBER_TEXT_SIZE, is_whole ? "%.*f" : "%.*g", is_whole ? 0 : digits, value);
    return shorten_exponent(buffer);
}

const char *percent_text(double share, char *buffer)
{
    snprintf(buffer, NUMBER_TEXT_SIZE, "%.20s%s", NUMBER_TEXT(100 * share, 2),
             isfinite(share) ? "%" : "");
    return buffer;
}

const char *count_text(int64_t count, char *buffer)
{
    char digits[NUMBER_TEXT_SIZE], *to = buffer;
    int length = snprintf(digits, sizeof digits, "%lld", (long long)count);
    for (int i = 0; i < length; i++) {
        if (i > (count < 0) && (length - i) % 3 == 0)
            *to++ = ',';
        *to++ = digits[i];
    }
    *to = '\0';
    return buffer;
}

/* clang-format off */
const char page_style[] =
    ":root{color-scheme:light dark;--page:#f5f6f8;--card:#fff;--ink:#1b2230;--soft:#5d6778;"
        "--rule:#e4e7ec;--line:#2563c9;--good:#13795b;--warn:#a96400;--bad:#cf2e3c;--pin:#8445d8;"
        "--zone:#e6effc;--thin:#fcf1dc;--wide:#f1f2f5}\n"
    "@media(prefers-color-scheme:dark){:root{--page:#0f1218;--card:#181c25;--ink:#e4e8f0;"
        "--soft:#98a2b5;--rule:#2a303d;--line:#6ea8ff;--good:#4fcf9f;--warn:#f0b24f;--bad:#ff7480;"
        "--pin:#bd97ff;--zone:#1d2c47;--thin:#362e1f;--wide:#20242f}}\n"
    "*{box-sizing:border-box}\n"
    "body{margin:0 auto;padding:32px 24px;max-width:1180px;background:var(--page);color:var(--ink);"
        "font:15px/1.5 Inter,system-ui,sans-serif;overflow-wrap:anywhere}\n"
    "h1{margin:0;font-size:26px;letter-spacing:-.02em}\n"
    "h2{margin:0;font-size:17px}\n"
    "p{margin:4px 0}\n"
    "pre{overflow-x:auto}\n"
    "code{font:13px ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace}\n"
    "small,footer,.note,.facts{color:var(--soft);font-size:13px}\n"
    ".facts{display:flex;flex-wrap:wrap;gap:0 20px}\n"
    ".facts b{color:var(--ink);font-weight:500}\n"
    ".facts i{display:inline-block;height:12px;margin:0 7px -1px 0;border-left:2px solid}"
        ".facts i.pin{border-left-style:dotted}.facts i.line{height:0;width:14px;"
        "border-top:2px solid;margin-bottom:4px}\n"
    "section,.tiles div{background:var(--card);border:1px solid var(--rule);border-radius:10px}\n"
    "section{margin:14px 0;padding:16px 20px}\n"
    "section.bad{border-color:var(--bad)}section.bad p{color:var(--ink)}\n"
    ".tiles{display:grid;grid-template-columns:repeat(auto-fit,minmax(150px,1fr));gap:14px;"
        "margin:14px 0}\n"
    ".tiles div{padding:10px 20px}.tiles b{display:block;font-size:22px;font-weight:600}\n"
    "section .tiles div{border:0;padding:0}\n"
    ".good{color:var(--good)}.warn{color:var(--warn)}.bad{color:var(--bad)}.pin{color:var(--pin)}"
        ".line{color:var(--line)}.soft{color:var(--soft)}\n"
    ".item{display:grid;grid-template-columns:190px 1fr;gap:16px;padding:10px 0;margin-top:6px;"
        "border-top:1px solid var(--rule)}\n"
    ".item p{margin:0}.item b{display:block;font-weight:600}\n"
    "svg{display:block;width:100%}\n"
    "svg text{font-size:12px;fill:var(--soft)}svg .name{font-size:13px;font-weight:600;"
        "fill:var(--ink)}\n"
    ".chart path{fill:none;stroke:currentColor}.chart .grid{stroke:var(--rule)}\n"
    ".chart .mean{stroke-width:1.5;stroke-linejoin:round;stroke-linecap:round}\n"
    ".chart .band{opacity:.5}.chart path.pin{stroke-dasharray:4 3;stroke-width:1.5}\n"
    ".chart .skip{stroke-width:2}.chart .through{opacity:.14}\n"
    "table{width:100%;margin-top:8px;border-collapse:collapse;table-layout:fixed;font-size:13px;"
        "font-variant-numeric:tabular-nums}\n"
    "thead{position:sticky;top:0;background:var(--card)}\n"
    "th{color:var(--soft);font-weight:500;vertical-align:bottom}th b{color:var(--ink)}\n"
    "th,td{padding:2px 5px;text-align:right;border-bottom:1px solid var(--rule)}\n"
    "th:first-child,td:first-child,th.plot{text-align:left}th:first-child,td:first-child"
        "{padding-left:0}\n"
    "summary{margin-top:12px;cursor:pointer;color:var(--line)}\n"
    "td.warn,td.bad{font-weight:600}td small{font-size:11px;color:inherit}\n"
    ".plot{padding-left:18px;width:22%}.plot svg{height:22px}th.plot svg{height:34px}"
        ".plot svg text{font-size:11px}\n"
    ".plot path{fill:currentColor}.zone{fill:var(--zone)}.thin{fill:var(--thin)}"
        ".wide{fill:var(--wide)}\n"
    "@media(max-width:900px){section{overflow-x:auto}table,.chart{min-width:860px}"
        ".item{display:block}}\n";
/* clang-format on */
