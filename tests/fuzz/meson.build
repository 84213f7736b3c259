# `tools/dev fuzz` links these with libFuzzer. In an ordinary build, a test replays each one's corpus.
has_libfuzzer = '-fsanitize=fuzzer-no-link' in get_option('c_args')
if sanitizer != 'none' and not has_libfuzzer
  subdir_done()
endif

# Only the objects that read input, so that no kernel is compiled for them.
fuzzed_names = ['burial.c', 'census.c', 'dtype.c', 'group.c', 'ledger.c', 'token.c', 'view.c']
fuzzed_sources = []
foreach source : sources
  if fs.name(fs.parent(source)) == 'base' or fs.name(source) in fuzzed_names
    fuzzed_sources += source
  endif
endforeach
fuzzed = static_library(
  'fuzzed', 'fuzz.c', input_sources, has_libfuzzer ? [] : 'replay.c',
  objects: berth_core.extract_objects(fuzzed_sources),
  include_directories: private_includes,
)

fuzzers = []
foreach name : ['ledger', 'options', 'snapshot', 'token', 'trace']
  fuzzers += executable(
    name, name + '.c',
    include_directories: [private_includes, include_directories('../../tools/cli')],
    dependencies: [cuda_headers, threads, cc.find_library('m')],
    link_with: fuzzed,
    link_args: has_libfuzzer ? '-fsanitize=fuzzer' : [],
  )
  if not has_libfuzzer
    test('corpus_of_' + name, fuzzers[-1], args: meson.current_source_dir() / 'corpus' / name)
  endif
endforeach
alias_target('fuzzers', fuzzers)
