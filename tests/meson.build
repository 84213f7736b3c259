subdir('bench')

cmocka = dependency('cmocka', required: get_option('tests'))
if not cmocka.found()
  subdir_done()
endif

test_includes = [private_includes, include_directories('.')]
support = declare_dependency(
  link_whole: static_library(
    'support', 'support/check.c', 'support/driver.c', 'support/harness.c',
    include_directories: test_includes,
    dependencies: [cmocka, cuda_headers],
  ),
  include_directories: test_includes,
  dependencies: [cmocka, cuda_headers, threads, dl],
)

# `meson test` uses the simulator, and `meson test --setup gpu` the real driver.
add_test_setup('sim', env: {'BERTH_DRIVER': 'sim'}, is_default: true)
add_test_setup('gpu', env: {'BERTH_DRIVER': 'cuda'})
simulator = [sim_cuda, sim_nvml]

# The shared library comes first, so only helpers such as the heap come from the core.
foreach name : [
  'test_allocator', 'test_capture', 'test_conformance', 'test_contexts', 'test_events', 'test_fill',
  'test_fork', 'test_heap', 'test_listing', 'test_model', 'test_options', 'test_overhead',
  'test_pressure', 'test_quota', 'test_simulator', 'test_streams', 'test_trace',
  'scenarios/a_workers', 'scenarios/b_options', 'scenarios/d_callers_streams',
  'scenarios/e_small_card',
]
  program = executable(
    name.replace('scenarios/', 'test_scenario_'), name + '.c',
    link_with: berth_shared,
    dependencies: [support, script_reader],
  )
  test(name.replace('test_', ''), program, depends: simulator, timeout: 600,
       is_parallel: name != 'test_fill')
endforeach

# This one has the library inside it, so the simulator must lie beside it.
run_command('ln', '-sfn', '../tools/sim', meson.current_build_dir() / 'berth-sim', check: true)
test('faults', executable('test_faults', 'test_faults.c', link_with: berth_core, dependencies: support),
     depends: simulator, timeout: 600)

if get_option('examples')
  test('command', find_program('test_command.sh'), args: meson.project_build_root(),
       depends: [simulator, berth_command, bench, quota_demo], timeout: 600)
endif
if get_option('b_sanitize') == 'none'
  test('install', find_program('test_install.sh'), args: [meson.project_source_root(), cuda_include],
       timeout: 600)
endif

if cc.has_header('nvml.h', dependencies: cuda_headers)
  static_library('nvml-abi', 'nvml_abi.c', include_directories: private_includes,
                 dependencies: cuda_headers)
endif
