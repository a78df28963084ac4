"""Text that would set a marker, load a file or draw a control, if it were let through."""

_TAG = '<img src="/marker" onerror="window.marker=1">'
_BUTTON = '<button data-action="delete">x</button>'

HOSTILE = [
    _TAG,
    _BUTTON,
    "<script>window.marker=1</script>",
    "</div></code></pre></math>",
    '" onclick="window.marker=1',
    "<sub onclick=window.marker=1>a</sub>",
    "&lt;i&gt;&#x3c;i&#x3e;",
    "javascript:window.marker=1",
    "[a](javascript:window.marker=1)",
    "[a](JAVA&#9;SCRIPT:window.marker=1)",
    "[a](/marker) [b](//marker) [c]() <data:text/html,a>",
    '[a](https://a.test/"onclick="x "b\\"")',
    "![a](https://a.test/marker) ![<i>](data:image/png;base64,AA) ![b]()",
    rf"\text{{{_TAG}}}",
    rf"\text{{</mtext></math>{_BUTTON}}}",
    r"\text{&#x3c;img&#x3e;}",
    r"\unicode{3c}i\unicode{3e}",
    r"\verb|<i>|",
    r"\href{javascript:window.marker=1}{a}",
    r"\style{position:fixed;inset:0;background:url(/marker)}{a}",
    r"\class{action}{a}",
    r'\color{red" onclick="x}{a}',
    r"\colorbox{url(/marker)}{a}",
    r"\rule{900em}{900em}",
    r"a\hspace{-900em}b\hspace{900em}",
    r"\raise{900em}{a}\llap{b}",
    r"\Huge\Huge a",
    r"\left<a\middle<\big<\right>",
    r"\begin{array}{c|c}a&b\end{array}",
]
