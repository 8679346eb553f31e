"""The pixel art: one 12 x 12 sprite for each thing that the sandbox can draw."""

from functools import cache

import torch
from torch import Tensor

SIZE = 12

_PALETTE = {
    "k": (20, 18, 28),
    "w": (255, 255, 255),
    "l": (190, 195, 205),
    "a": (115, 120, 135),
    "d": (62, 66, 80),
    "r": (225, 35, 40),
    "o": (250, 120, 20),
    "y": (255, 220, 20),
    "g": (15, 110, 50),
    "e": (50, 170, 60),
    "b": (30, 80, 220),
    "c": (90, 220, 250),
    "p": (130, 40, 190),
    "m": (250, 110, 180),
    "n": (110, 60, 25),
    "t": (190, 135, 75),
    "s": (255, 200, 160),
}

# Each block holds its sprites side by side. A dot is transparent.
_SHEETS = {
    ("fox", "wolf", "dog", "polar bear", "brown bear"): """
        k...k....... .d..d....... ............ ............ ..nn....nn..
        oo.oo....... .aaaa....... ..ttt......n ............ ..ntnnnntn..
        ooooo.....ww .ayaa....... .tktnn.....n .w...wwwww.. ..nnnnnnnn..
        okoko....oww kaaaad...... ktttnn....tt wwwwwwwwwww. ..nknnnnkn..
        wooow....ooo llaaaddddd.. tttttn....t. wkwwwwwwwwww ..nnnttnnn..
        .wkwo....ooo ..laaaaddaa. .m.rrrtttttt kwwwwwwwwwww ...ntkktn...
        ..wwooooooo. ..llaaaaaaaa ...ttttnnttt .llwwwwwwwww .nnnnttnnnn.
        ..wwoooooo.. ..llaaaaaa.a ...tttnnnttt ...wwwwwwwww nnnnnnnnnnnn
        ...ooooooo.. ...aalllaa.a ...ttttttttt ...wwllllwww nn.nttttn.nn
        ...o.o..oo.. ...a.a..aa.l ...tt....ttt ...wwl..lwww ...nttttn...
        ...k.k..k.k. ...a.a..a.a. ...tt.....tt ...wwl..l.ww ..nnnnnnnn..
        ...k.k..k.k. ..dd.d.dd.d. ..www....www ..dwwd..ddww ..nnn..nnn..
    """,
    ("penguin", "duck", "bird", "cactus", "tree"): """
        ....kkkk.... ............ ............ .....mm..... ....gggg....
        ...kkkkkk... ..yyyy...... ......bbb... .....gg..... ..ggeegggg..
        ...kwkkwk... .yyyyyy..... .....bbbbb.. ....gegg.... .ggeeeggrgg.
        ...kkookk... .ykyyyy..... .....bbbkbyy gg..gegg.... ggeegggggggg
        ..kkwoowkk.. ooyyyyy..... b....bbbbby. ge..gegg..gg ggggrgggeegg
        .kkwwwwwwkk. oooyyy.....y bb.bbbbboo.. ge..gegg..eg gggggggeeegg
        kkkwwwwwwkkk ..yyyy...yyy bbbcccbbooo. gegggegg..eg .grggggggrg.
        k.kwwwwwwk.k .yyyyyyyyyyy .bbbcccbooo. .ggggegggggg ..gggnnggg..
        ..kwwwwwwk.. .yyyoyyyoyyy ..bbbbbooo.. ....geggggg. .....nn.....
        ..kwwwwwwk.. .yyyyoooyyy. ....bbooo... ....gegg.... .....nn.....
        ...kwwwwk... ..yyyyyyyy.. .....k.k.... ....gegg.... .....nn.....
        ..ooo..ooo.. .bbbbbbbbbb. ....kk.kk... ...nnnnnn... ...nnnnnn...
    """,
    ("fire truck", "school bus", "police car", "car", "mushroom"): """
        ............ ............ ............ ............ ....rrrr....
        lllllll..... ............ ............ ............ ..rrwwrrrr..
        l.l.l.l..bb. yyyyyyyyyy.. ....rrbb.... ............ .rrrwwrrrwr.
        lllllll.rrr. yyyyyyyyyy.. ...wwwwww... ...pppppp... rwrrrrrrwwrr
        ..d..d..rccr ykkykkykky.. ..wccwwccw.. ..pccppccp.. rwwrrrwrrrrr
        rrrrrrrrrccr ykkykkykky.. ..wccwwccw.. ..pccppccp.. rrrrrwwwrrwr
        rrrrrrrrrrrr yyyyyyyyyyyy kkkwwwwwwkkk pppppppppppp .nnnnnnnnnn.
        wwwwwwwwwwry kkkkkkkkkkyw rkkwwyywwkky rppppppppppy ....ssss....
        rrrrrrrrrrrr yyyyyyyyyyyy kkkwwwwwwkkk pppppppppppp ....ssss....
        rkkkrrrrkkkr ykkkyyyykkky kdddkkkkdddk pkkkppppkkkp ....ssst....
        .klk....klk. .klk....klk. .dld....dld. .klk....klk. ...sssstt...
        .kkk....kkk. .kkk....kkk. .ddd....ddd. .kkk....kkk. ...ssssst...
    """,
    ("Captain Nova", "Captain Kelp", "wizard", "robot", "man"): """
        ....kkkk.... ...kkkkkk... .....p....c. .....rr..... ....nnnn....
        ....ssss.... .kkkkwwkkkk. ....ppp..ccc .....dd..... ...nnnnnn...
        ...mwmmwm... ...ssssks... ...ppypp..n. ..llllllll.. ...nssssn...
        ....ssss.... ...skskks... .pppppppp.n. ..lcclllcc.. ...skssks...
        .mmddddddmm. ...oossoo... ...sksks..n. ..llllllll.. ....ssss....
        mddddccddddm .ggoooooogg. ...wsssw..n. ..llkkkkll.. ..wwwwwwww..
        msmdccccdmsm gggggoogggga ..pwwwwwpps. d..aaaaaa..d .wwwwwwwwww.
        mmmddccddmmm s.gggwwggg.a .pppwwwpp.n. dddaryeaaddd .s.wwwwww.s.
        mmmccccccmmm ..nnnyynnnaa .sppwwwpp.n. d..aaaaaa..d ...nnnnnn...
        mmmddmmddmmm ..gggggggg.. ..pppwppp.n. ...aaaaaa... ...ddd.ddd..
        mm.dd..dd.mm ...kk...n... ..ppppppp.n. ...dd..dd... ...dd...dd..
        ..mmm..mmm.. ..kkk...n... .ppppppppp.. ..lll..lll.. ..kkk...kkk.
    """,
}

_ROWS = {
    name: sheet.split()[column :: len(names)] for names, sheet in _SHEETS.items() for column, name in enumerate(names)
}


@cache
def sprite(name: str) -> tuple[Tensor, Tensor]:
    """Return a thing's colours [3, 12, 12] in 0..1, and which pixels are opaque [12, 12]."""
    rows = _ROWS[name]
    colours = torch.tensor([[_PALETTE.get(dot, (0, 0, 0)) for dot in row] for row in rows]) / 255
    return colours.permute(2, 0, 1), torch.tensor([[dot != "." for dot in row] for row in rows])
