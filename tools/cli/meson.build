# These need no driver, and of the core only its helpers.
input_sources = files(
  'dictionary.c', 'json.c', 'quoted.c', 'reading.c', 'script.c', 'snapshot.c',
)
script_reader = declare_dependency(
  link_with: static_library('script', input_sources, 'player.c',
                            include_directories: private_includes, link_with: berth_core),
  include_directories: '.',
)
snapshot_reader = script_reader

# The shared library comes first, so only helpers such as the hash table come from the core.
berth_command = executable(
  'berth',
  'devices.c', 'groups.c', 'main.c', 'peers.c', 'replay.c', 'run.c', 'run_child.c', 'run_sweep.c',
  include_directories: private_includes,
  link_with: berth_shared,
  dependencies: [script_reader, run_files, cuda_headers, dl],
  link_args: beside_itself,
  install: true,
  install_dir: is_wheel ? library_directory : get_option('bindir'),
  install_rpath: is_wheel ? '$ORIGIN' : '$ORIGIN/..' / get_option('libdir'),
)
