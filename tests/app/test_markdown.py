import re

import lxml.html
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from modules.ui import markdown
from modules.ui.markdown import render_markdown
from modules.ui.prose import blocks, code, inline, streaming
from tests.support.damage import damaged_bytes
from tests.support.prose import HOSTILE


def tree(text, writing=False):
    return lxml.html.fromstring(str(render_markdown(text, writing)) or "<div></div>")


def texts(text, path, writing=False):
    return [each.text_content().strip() for each in tree(text, writing).xpath(path)]


def words(text, writing=False):
    return " ".join(tree(text, writing).text_content().split())


@pytest.mark.parametrize(
    ("text", "path", "found"),
    [
        ("1. a\n   - b\n2. c", "//ol/li/ul/li", ["b"]),
        ("3. a", "//ol[@start=3]", ["a"]),
        ("- [x] a\n- [ ] b", "//li[input[@checked][@disabled]]", ["a"]),
        ("|a|\n|-:|\n|b<br/>c|", "//div[@class='table']//td[br][@style]", ["bc"]),
        ("|a|b|\n|-|-|\n|$|x|$|`c | d`|", "//td/span/math | //td/code", ["|x|", "c | d"]),
        ("|a|b|\n|-|-|\n|$5|6$|\n|`c\\|d`|e\\|f|", "//td", ["$5", "6$", "c|d", "e|f"]),
        ("是**「重要」**的，**注意：**Python", "//strong", ["「重要」", "注意："]),
        ("a ** b ** c, snake_case_name", "//strong | //em", []),
        ("(https://a.test/b_(c)/__d__.py).", "//a", ["https://a.test/b_(c)/__d__.py"]),
        ("请看https://a.test。或http://b.test了解", "//a", ["https://a.test", "http://b.test"]),
        ("![cat](https://a.test/c.png)", "//a[@href='https://a.test/c.png']", ["cat"]),
        ("[![cat](https://a.test)](mailto:b@c.test)", "//a[@href='mailto:b@c.test']", ["cat"]),
        ("[1]: https://a.test", "//p", ["[1]: https://a.test"]),
        ("H<sub>2</sub> <b>x</b>", "//p[sub]", ["H2 <b>x</b>"]),
        ("Python هي لغة\n\nThe word سلام is Arabic", "//p[@dir='rtl']", ["Python هي لغة"]),
        ("- שלום\n- hello", "//ul[@dir='rtl']//p[@dir='ltr']", ["hello"]),
        ("|اسم|\n|-|\n|1|", "//div[@dir='rtl']//td", ["1"]),
        ("```py:a.py\nif x: pass\n```", "//span[@class='code-keyword']", ["if", "pass"]),
        ("```Rust\n```\n\n    a", "//div[@class='code-head']/span", ["rust", "text"]),
    ],
)
def test_markdown_as_models_write_it(text, path, found):
    assert texts(text, path) == found


@pytest.mark.parametrize("language", ["python", "console", "html", "json", "unheard-of", ""])
@pytest.mark.parametrize("writing", [False, True])
def test_code_keeps_its_exact_text(language, writing):
    source = '\n\t$ x = "<b>&amp;"  \n\n' * 60 + "é 🦊 $a$"
    assert tree(f"```{language}\n{source}\n", writing).find(".//code").text_content() == source


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (r"$x$, $ a + b $ and \(\alpha\)", ["x", "a+b", "α"]),
        (r"the $n$th H$_2$O, 5$\times$3, 公式$y$好", ["n", "2", "×", "y"]),
        ("$5 for $a_1 * b_1 * c$", ["a1*b1*c"]),
        (r"so $$x$$ and \[ y \]", ["x", "y"]),
        ("So:\n$$\na\n=\nb\n- c\n$$\nthen", ["a=b−c"]),
        ("1. So:\n\\[\na\n+ b\n\\]\n2. Next", ["a+b"]),
        ("> $$\n> a\n> $$", ["a"]),
        (r"$ab - cd$, $\arg\max_x \Big\{ \R \Big\}$", ["ab−cd", "argmaxx{ℝ}"]),
        ("$$\na \\text{if$x^2$}\n$$", ["aifx2"]),
        ("```math\na\n```", ["a"]),
        ("\\begin{align}\n[a] &= b \\\\[2pt]\nc &= d \\label{x}\n\\end{align}", ["[a]=bc=d"]),
        (r"$\mathbb{RQ} \mathbf{Ax} \boldsymbol{\beta}$", ["ℝℚ𝐀𝐱𝜷"]),
        (r"$50% + \text{a\&b<c}$", ["50%+a&b<c"]),
    ],
)
def test_formulas_are_found(text, shown):
    assert texts(text, "//math") == shown


@pytest.mark.parametrize("name", ["aligned", "cases", "pmatrix", "vmatrix", "split", "dcases"])
def test_an_environment_is_a_grid(name):
    text = rf"$$\begin{{{name}}} a & b \\ c & d \end{{{name}}}$$"
    assert (texts(text, "//mtr"), texts(text, "//mtd")) == (["ab", "cd"], [*"abcd"])


@pytest.mark.parametrize(
    "text",
    [
        "$5 and $10",
        "$5-$10, or $5/$6",
        "US$5 or 10$",
        "5 $ or 6 $ or 7 $",
        "$5 here and 10$ there",
        "价格$5，或者10$",
        "$HOME/$USER:$PATH",
        "${A}${B} $(pwd)/$(id) $a.$b $1$2",
        "echo $$ and then $$",
        "Prices: $$ to $$$",
        r"$\unheard{x}$",
        r"$\frac{a}$ $a}$ $x^$",
        r"$$\begin{tikzcd} a \end{tikzcd}$$",
        r"\(\def\a{\a\a}\a\)",
    ],
)
def test_prices_variables_and_bad_latex_stay_as_written(text):
    assert (texts(text, "//math"), words(text)) == ([], text)


PLAIN_TAGS = "div p span a br hr em strong s sub sup kbd code pre blockquote ul ol li input button"
TAGS = {*PLAIN_TAGS.split(), *"h1 h2 h3 h4 h5 h6 table thead tbody tr th td math".split()}
MATH = "mi mn mo mtext mrow mstyle msqrt mroot mphantom mspace mtable mtr mtd mfrac"
MATH_TAGS = {*MATH.split(), *"msub msup msubsup munder mover munderover".split()}
CLASS = r"prose-text|table|wordy|task|plain|(inline-)?formula|pending|(code|math)-[a-z-]+"
VALUES = {
    "class": rf"(({CLASS}) ?)+",
    "href|title": r"(?i)(https?://|mailto:).*",
    "target": "_blank",
    "rel": "noopener noreferrer",
    "style": "text-align:(left|right|center)",
    "data-action": "copy-code",
    "width|[lr]space|m(in|ax)size|linethickness": r"0|[0-4]?(\.\d+)?em|\d\d?p[tx]",
    "dir|start|type|checked|disabled|aria-label|display|displaystyle|form|scriptlevel": r"[\w ]*",
    "accent|fence|largeop|movablelimits|stretchy|mathvariant|mathcolor": "[a-z]+",
}
MARKS = [*'\n\n\n  *_`$|<>[](){}#-\\"&!x', "```", "$$", "\n\n", "- ", "> ", "\n|-|\n", "\0", "\r"]
PIECES = st.lists(st.sampled_from(HOSTILE) | st.sampled_from(MARKS), max_size=12).map("".join)
WRAPPERS = ["{}", "${}$", "$$\n{}\n$$", "\\(\\text{{{}}}\\)", "[a]({})", "```{0}\n{0}", "|{}|\n|-|"]


@pytest.mark.parser
@settings(max_examples=max(500, settings().max_examples))
@given(PIECES, st.sampled_from(WRAPPERS), st.booleans())
def test_no_text_makes_anything_but_the_allowed_markup(text, wrapper, writing):
    assert_only_allowed_markup(tree(wrapper.format(text), writing))


LATEX = (
    rb"\frac{a}{\sqrt[3]{b}} + \sum_{i=1}^n \hat x_i \text{ if $y$ } \color{red}{\left(z\right)}",
    rb"\begin{array}{c|l} \mathbb{R} & \overline{a} \\[2pt] \hline 1 & \hspace{1em} \end{array}",
)


@pytest.mark.parser
@given(damaged_bytes(*LATEX), st.sampled_from(WRAPPERS), st.booleans())
def test_damaged_latex_is_drawn_or_shown_as_written(data, wrapper, writing):
    assert_only_allowed_markup(tree(wrapper.format(data.decode(errors="replace")), writing))


def assert_only_allowed_markup(root):
    assert not root.xpath(".//*[@class='prose-text']")
    for element in root.iter():
        assert element.tag in (MATH_TAGS if element.xpath("ancestor::math") else TAGS)
        for name, value in element.attrib.items():
            assert any(re.fullmatch(n, name) and re.fullmatch(v, value) for n, v in VALUES.items())
    assert not root.xpath("//a[@href][not(@target and @rel)] | //input[not(@disabled)]")
    assert not root.xpath("//button[not(parent::div[@class='code-head'])]")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("So **bold te", "So bold te"),
        ("So **bold*", "So bold"),
        ("*She smiles ", "She smiles"),
        ("2*3 and 4 * 5", "2*3 and 4 * 5"),
        ("Run `ls -", "Run ls -"),
        ("See [the page](https://a.te", "See the page"),
        ("So $\\frac{a", "So …"),
        ("So \\(a +", "So …"),
        ("It is $5 a", "It is $5 a"),
        ("So\n$$\na\n- \\frac{", "So …"),
        ("So\n| a | b", "So"),
        ("So\n\n| a | b |\n|--", "So"),
        ("So\n\n| a | b |\n|--|--|\n| c", "So a b c"),
        ("```py\nx\n``", "pyCopyx"),
        ("So\n\n1", "So"),
    ],
)
def test_a_half_written_end_shows_no_marks(text, shown):
    assert words(text, writing=True) == shown


def test_the_start_of_a_list_does_not_flash_a_heading():
    assert texts("So\n-", "//p", writing=True) == ["So"]


LINES = [
    *("", "", "", "a", "**b** $x$", "שלום", "# h", "===", "---", "> q", ">", "    i", "\tt", "  j"),
    *("- a", "- a", "* b", "  - c", "-", "- [x] d", "1. e", "2. f", "3) g", "   - h", "10. k"),
    *("|a|b|", "|-|-|", "|a|b|\n|-|:-|\n|c|d|\n|e|f|", "- a|b", "-|-", "c\r"),
    *("```", "  ```", "~~~", "$$", "  $$", "$$ a", "b $$", "$$ c $$ d", "\\[", "\\]"),
]


@pytest.mark.parser
@given(st.lists(st.sampled_from(LINES), min_size=8, max_size=24), st.integers(1, 7))
@example(["- a"] * 6 + ["- [x] b"], 1)
def test_a_reply_drawn_piece_by_piece_is_the_same_as_drawn_whole(lines, step):
    text = "\n".join(lines) + "\n\nThe end.\n\n"
    ends = [*range(1, len(text), step), len(text)]
    frames = [render_markdown(text[:end], writing=True) for end in ends]
    for end, frame in zip(ends, frames, strict=True):
        streaming._recent.clear()
        assert frame == render_markdown(text[:end], writing=True)
    assert frames[-1] == render_markdown(text)


@pytest.mark.parametrize(
    ("start", "unit"),
    [("", "Some **words**.\n\n"), ("", "1. An item\n"), ("|a|b|\n|-|-|\n", "|c|$d$|\n")],
)
def test_a_frame_parses_only_the_end_of_a_long_reply(monkeypatch, start, unit):
    sizes, parse = [], streaming.parse
    monkeypatch.setattr(streaming, "parse", lambda t, **k: sizes.append(len(t)) or parse(t, **k))
    finished = markdown._finished.cache_info()
    for count in range(1, 200):
        render_markdown(start + unit * count, writing=True)
    assert max(sizes) < 100
    assert markdown._finished.cache_info() == finished


def test_a_long_paragraph_is_drawn_in_pieces_that_break_no_mark():
    text = "".join(f"{n} *one. Two*, **three. Four**, `a. B` or $c. D$.\n" for n in range(200))
    marked = ["one. Two", "three. Four", "a. B", "c.D"]
    assert texts(text, "//em | //strong | //code | //math") == marked * 200
    assert len(texts(text, "//br")) == 199
    drawn = inline._kept.cache_info().misses
    render_markdown(text + "More", writing=True)
    assert inline._kept.cache_info().misses == drawn > 5


def test_a_message_that_takes_too_long_is_shown_as_written(monkeypatch):
    monkeypatch.setattr(blocks, "MAX_SECONDS", -1)
    assert words("Out of **time** <b>") == "Out of **time** <b>"


def test_growing_code_is_seldom_coloured_from_its_start(monkeypatch):
    sizes, ask = [], code._lexers().ask
    monkeypatch.setattr(code._lexers(), "ask", lambda t, name: sizes.append(len(t)) or ask(t, name))
    source = 'def f():\n    """One.\n\n    if not code\n    """\n' * 100
    for end in range(20, len(source), 20):
        assert "if" not in texts(f"```python\n{source[:end]}", "//*[@class='code-keyword']", True)
    assert sum(size > code.STRIDE + 100 for size in sizes) <= len(source) // code.STRIDE


def test_a_lexer_that_takes_too_long_is_given_up_once(monkeypatch):
    source = "/*a" * 19_000  # each opening searches the rest for its end
    assert texts(f"```csharp\n{source}\n```", "//code[not(span)]") == [source]
    assert texts("```csharp\nint a;\n```", "//code/span") == ["int"]
    monkeypatch.setattr(code._lexers(), "_exchange", None)
    assert texts(f"```csharp\n{source}b\n```", "//code") == [source + "b"]


@pytest.mark.parametrize(
    "text",
    [
        ">" * 5000 + " end",
        "- " * 2000 + "end",
        "[" * 5000 + "end",
        "*a " * 20_000 + "end",
        "$" + "{" * 1500 + "end" + "}" * 1500 + "$",
        "|a" * 500 + "\n" + "|-" * 500 + "\n" + "x\n" * 500 + "end",
        "```c\n" + "int a;\n" * 20_000 + "end",
        "a\n\n" * 200_000 + "end",
    ],
    ids=range(8),
)
def test_extreme_text_is_still_shown(text):
    assert "end" in words(text)
    assert len(render_markdown(text)) < 5 * len(text)
