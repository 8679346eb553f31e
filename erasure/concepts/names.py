"""From a name as a list records it to the names that people type."""

import re
import unicodedata

_LEGAL_MARK = re.compile(r"[\u00ae\u2122\u00a9\u2120]| ?\((?:r|tm|c)\)", re.IGNORECASE)
_QUALIFIER = re.compile(r"[(\[\uff08][^()\[\]\uff08\uff09]*[)\]\uff09](?!\w)|\s[-\u2013\u2014]\s+(?:any|all)\b.*")
"""Words in brackets, or a remark such as "- any depiction"."""
_COMPANY_SUFFIX = re.compile(
    r"(?<=[^\s&,])(?<! and)(?<!^The),? (?:Inc|Incorporated|Ltd|Limited|LLC|PLC|GmbH|AG|S\.A|S\.p\.A|Corp|Co)\.?$",
    re.IGNORECASE,
)
_GENERATION = r",? (?:Jr|Sr)\.?$"
_QUOTES = '"\u201c\u201d\u201e\u00ab\u00bb'
_TYPOGRAPHIC = str.maketrans("\u2018\u2019\u2010\u2011\u2013\u2014", "''----")


def _single_spaced(text: str) -> str:
    return " ".join(text.split())


def plain_name(name: str, kind: str = "") -> str:
    """Remove what a list adds to a name: "Nike®", "Mario (Nintendo)" and the brand "Acme, Inc." lose their ends."""
    plain = _single_spaced(_QUALIFIER.sub(" ", _LEGAL_MARK.sub("", name))).strip(f"{_QUOTES} ,;:*")
    while kind == "brand" and _COMPANY_SUFFIX.search(plain):
        plain = _COMPANY_SUFFIX.sub("", plain)
    return plain or name


def unaccented(name: str) -> str:
    letters = (char for char in unicodedata.normalize("NFD", name) if not "\u0300" <= char <= "\u036f")
    return unicodedata.normalize("NFC", "".join(letters))


def _in_speaking_order(name: str) -> str:
    """Turn a catalogue's "Einstein, Albert" or "Beatles, The" round. "Sammy Davis, Jr." stays as it is."""
    last, comma, first = name.partition(", ")
    if not comma or "," in first or re.search(_GENERATION, name):
        return name
    return f"{first} {last}"


def wordings(name: str, kind: str) -> list[str]:
    """List the ways to type a plain name, apart from letter case and plurals. The name itself comes first."""
    forms = [name]

    def also_with(pattern: str, *replacements: str) -> None:
        changed = [_single_spaced(re.sub(pattern, replacement, form)) for form in forms for replacement in replacements]
        forms[:] = dict.fromkeys(form for form in (*forms, *changed) if form)

    if kind in ("person", "style") or name.endswith(", The"):
        forms.append(_in_speaking_order(name))
    forms += [unaccented(form.translate(_TYPOGRAPHIC)) for form in forms]
    also_with(r"^The (?=\S+ \S)", "")  # only before several words, so that "The Rock" does not erase rocks
    also_with(r"^The ", "the ")
    also_with(_GENERATION, "")
    also_with(r"(?<=\w) ?& ?(?=\w)", " and ")
    also_with(r" and ", " & ")
    also_with(r"(?<=\b\w\.) (?=\w\.)", "")  # "J. K. Rowling" is also "J.K. Rowling"
    # Inside a single word the dots stay, so that "will.i.am" does not erase every William.
    also_with(r"[.,:!?](?!\d)" if " " in name else r"[.!?]+$", "")
    also_with("'", "\u2019", "")
    also_with("-", " ", "")
    return forms
