# @package dataset
# Your own files. Each split is a path, a glob or a list of them; only train is required.
_target_: nlpexp.data.sources.Files
train: null
dev: null
test: null
unlabelled: null  # files of texts without answers, to learn from; rows of train without one join them
unlabelled_limit: null  # how many of them; by default up to 10,000 texts or 250,000 tokens, and for a tagger 60,000
hold_out_unsure: false  # let dev and folds take the rows that suggest chose for being hard, which lowers their scores
optional_test: false  # presets only: go on without a test file that is absent
format: auto
encoding: null  # by default UTF-8, or what a byte-order mark says
header: auto  # true or false, for a table whose first row has no usual column name
overlaps: error  # or keep the longest or shortest of overlapping spans
offsets: auto  # how spans count characters: characters, utf16, inclusive, ...
limit: null  # train on a sample of this size, drawn by the seed
skip_bad_rows: false  # count them and go on, instead of stopping at the first
shots: null  # train on this many examples of each label, drawn by the seed
dev_share: 0.1  # of train, where there is no dev split
dev_seed: 0
least_dev: 20  # no dev is drawn if it would have fewer rows, unless you set dev_share or dev_seed
cross_fit_below: 2000  # with fewer distinct rows, all of them train, and folds give the estimate
draw_by: content  # a row's side follows from its text; runs of release 2 have position
read_by: content  # columns are checked against what they hold; runs of release 2 have layout
group_by: null  # a column; rows that share its value stay on one side
folds: null  # cross-validate on train, as a sweep
fold: null  # only this one, from 0
split_by: null  # a column of the train file, whose rows with these values are dev or test instead
dev_values: []
test_values: []
