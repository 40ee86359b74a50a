"""The label words published with Plugin-tuning (Zhou et al., COLING 2022), as entries of RoBERTa's vocabulary.

They lack the leading-space mark on purpose: every input word has it, so an `O` word never looks like a label word.
Where the published string is not in the vocabulary, the intended spare token (`madeupword0000`) or the bracket itself
stands in its place. The OntoNotes table is left out, since it was counted on test data.
"""

from nlpexp.tasks.label_words import WordMap


def _spans(table: str) -> WordMap:
    """From `TYPE first-word inner-word` triples."""
    cells = table.split()
    triples = zip(cells[::3], cells[1::3], cells[2::3], strict=True)
    return {f"{mark}-{kind}": word for kind, *words in triples for mark, word in zip("BI", words, strict=True)}


def _plain(table: str, as_spelt: str) -> WordMap:
    """From `TAG word` pairs, and tags that are their own word."""
    cells = table.split()
    return {**dict(zip(cells[::2], cells[1::2], strict=True)), **{tag: tag for tag in as_spelt.split()}}


PRESETS: dict[str, WordMap] = {
    "conll2003": _spans("LOC Germany Louis  PER Michael van  MISC German Series  ORG Inc News"),
    "ace2005": _spans(
        """VEH plane odore  GPE British states  FAC complex international  PER you Mas  ORG military Party
        LOC West Bank  WEA weapons mil"""
    ),
    "wnut17": _spans(
        """location San ville  group Liverpool ista  corporation YouTube uc  person Pope Jonathan
        creative-work Iron Kill  product iPhone Jump"""
    ),
    "laptop": _spans("aspect Windows card"),
    "conll2003_chunk": _spans(
        """NP it percent  VP were res  PP from Near  SBAR while whether  ADVP when strong  ADJP ready trans
        PRT UP madeupword0000  LST ( 212  CONJP rather Not  INTJ BE madeupword0001"""
    ),
    "conll2000_chunk": _spans(
        """NP it million  PP against as  VP were produ  SBAR If if  ADJP able un  ADVP When forth
        PRT UP madeupword0000  LST 1 madeupword0002  INTJ Please BE  CONJP rather than  UCP wine madeupword0001"""
    ),
    "conll2003_pos": _plain(
        """NNP Thursday  VBZ is  JJ new  NN year  TO to  VB be  CD two  DT the  VBD was  IN of  PRP he  NNS years
        VBP are  MD would  VBN seen  POS Women  JJR we  RB not  FW der  CC and  WDT which  PRP$ his  RBR Earlier
        VBG being  EX there  WP who  WRB when  $ US  RP UP  NNPS Palest  SYM ------------------------  RBS most
        UH Def  PDT Quite  LS 2002  JJS le  WP$ whose  NN|SYM Jul""",
        as_spelt=""". " , ( ) : '' """,
    ),
    "wsj_pos": _plain(
        """NNP Mr  CD million  NNS years  JJ new  MD would  VB dis  DT those  NN company  IN from  VBZ does
        VBG according  CC or  VBD was  VBN been  RB also  TO To  PRP it  RBR sm  WDT whatever  VBP 're  RP UP
        PRP$ its  JJS largest  POS '  WP who  : --  JJR small  WRB when  NNPS Tex  WP$ whose  PDT all  RBS most
        FW bon  UH Oh  SYM FF  -LRB- (  -RRB- )""",
        as_spelt=""", . '' `` EX "" $ LS # """,
    ),
}
