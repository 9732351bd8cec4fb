POPULATION = "f =~ 1*q1 + 0.8*q2 + 0.9*q3; f ~ 0.5*x; y ~ 0.4*f + 0.2*x"
MEDIATION = """
f =~ q1 + q2 + q3
f ~ a*x
y ~ b*f + x
indirect := a*b
"""
HOSTILE = [
    "<script>alert(1)</script>",
    "<<b>bold</b>>",
    '" onload="alert(1)',
    '"]; evil [image="x"]; //',
    "=HYPERLINK(A1)",
    "@SUM(1);-2+3",
    "a\\N\\G\\l\\",
    "&lt;&nbsp;&#0;",
    "\x1b[2J\x00\r\n\u202e",
    "{{ 7 * 7 }}",
    "größe_年齢",
]
