"""From a name as a list records it to the names that people type."""

import re
import unicodedata

_LEGAL_MARK = re.compile(r"[\u00ae\u2122\u00a9\u2120]|\((?:r|tm|c)\)", re.IGNORECASE)
_BRACKETED = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|\uff08[^\uff08\uff09]*\uff09")
_COMPANY_SUFFIX = re.compile(
    r"(?<=[^\s&])(?<! and),? (?:Inc|Incorporated|Ltd|Limited|LLC|L\.L\.C|PLC|plc|GmbH|AG|S\.A|S\.p\.A|Corp|Co)\.?$"
)
_GENERATION = r",? (?:Jr|Sr)\.?"
_QUOTES = '"\u201c\u201d\u201e\u00ab\u00bb'
_TYPOGRAPHIC = str.maketrans("\u2018\u2019\u2010\u2011\u2013\u2014", "''----")


def _squeezed(text: str) -> str:
    return " ".join(text.split())


def plain_name(name: str) -> str:
    """Remove what a list adds to a name: "Nike®", "Mario (Nintendo)" and "Acme, Inc." give Nike, Mario and Acme."""
    plain = _BRACKETED.sub(" ", _LEGAL_MARK.sub("", name))
    plain = _squeezed(plain).strip(f"{_QUOTES} ,;:*")
    while (shorter := _COMPANY_SUFFIX.sub("", plain)) != plain:
        plain = shorter
    return plain or name


def unaccented(name: str) -> str:
    letters = (char for char in unicodedata.normalize("NFD", name) if not "\u0300" <= char <= "\u036f")
    return unicodedata.normalize("NFC", "".join(letters))


def _in_speaking_order(name: str) -> str:
    """Turn a catalogue's "Einstein, Albert" or "Beatles, The" round. "Sammy Davis, Jr." stays as it is."""
    last, comma, first = name.partition(", ")
    if not comma or "," in first or re.fullmatch(_GENERATION, f" {first}"):
        return name
    return f"{first} {last}"


def wordings(name: str, is_person: bool) -> list[str]:
    """List the ways to type a name, apart from letter case and plurals. The plain name comes first."""
    forms = [plain_name(name)]

    def add(old: str, *replacements: str) -> None:
        forms.extend([_squeezed(re.sub(old, new, form)) for form in forms for new in replacements])
        forms[:] = dict.fromkeys(form for form in forms if form)

    if is_person or forms[0].endswith(", The"):
        forms.append(_in_speaking_order(forms[0]))
    forms += [unaccented(form.translate(_TYPOGRAPHIC)) for form in forms]
    add(r"^The (?=\S+ \S)", "")  # "The Rock" must not become "Rock"
    add(f"{_GENERATION}$", "")
    add(r"(?<=\w) ?& ?(?=\w)", " and ")
    add(r" and ", " & ")
    add(r"(?<=\b\w\.) (?=\w\.)", "")  # "J. K. Rowling" is also "J.K. Rowling"
    add(r"(?<!\d)[.,:!?]|[.,:!?](?!\d)", "")
    add("'", "\u2019", "")
    add("-", " ", "")
    return forms
