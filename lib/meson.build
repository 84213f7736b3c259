# Each folder uses only those before it.
sources = files(
  'base/bulk.c', 'base/folder.c', 'base/fork.c', 'base/host.c', 'base/lease.c', 'base/lock.c',
  'base/lockfile.c', 'base/log.c', 'base/map.c', 'base/options.c', 'base/options_text.c',
  'base/patience.c', 'base/size.c', 'base/status.c', 'base/tagbook.c', 'base/text.c',
  'base/trace.c',

  'heap/check.c', 'heap/heap.c', 'heap/outline.c', 'heap/shelf.c', 'heap/span.c',

  'driver/driver.c', 'driver/library.c', 'driver/nvml.c',

  'quota/account.c', 'quota/burial.c', 'quota/census.c', 'quota/gpu.c', 'quota/group.c',
  'quota/ledger.c', 'quota/overhead.c',

  'context/capture.c', 'context/context.c', 'context/guard.c', 'context/history.c',
  'context/native.c', 'context/pointer.c', 'context/roll.c', 'context/timeline.c',

  'memory/allocator.c', 'memory/arena.c', 'memory/block.c', 'memory/cache.c', 'memory/check.c',
  'memory/expense.c', 'memory/family.c', 'memory/hit.c', 'memory/miss.c', 'memory/pages.c',
  'memory/paging.c', 'memory/peer_access.c', 'memory/pending.c', 'memory/pinned.c',
  'memory/policy.c', 'memory/reclaim.c', 'memory/refuse.c', 'memory/roster.c', 'memory/segment.c',
  'memory/stock.c', 'memory/supply.c', 'memory/survey.c', 'memory/table.c', 'memory/uses.c',

  'device/allocate.c', 'device/capture.c', 'device/code.c', 'device/device.c', 'device/event.c',
  'device/free.c', 'device/graph.c', 'device/holders.c', 'device/link.c', 'device/listing.c',
  'device/lots.c', 'device/open.c', 'device/partition.c', 'device/pressure.c', 'device/refusal.c',
  'device/registry.c', 'device/route.c', 'device/stream.c', 'device/sweep.c', 'device/tags.c',
  'device/usage.c', 'device/wait.c',

  'array/access.c', 'array/array.c', 'array/builtin.c', 'array/derive.c', 'array/dlpack.c',
  'array/dtype.c', 'array/job.c', 'array/map.c', 'array/query.c', 'array/view.c', 'array/walk.c',
  'array/wrap.c',

  'transfer/copy.c', 'transfer/cut.c', 'transfer/detour.c', 'transfer/host_copy.c',
  'transfer/ring.c', 'transfer/slot.c', 'transfer/staging.c',

  'compute/elementwise.c', 'compute/fold.c', 'compute/image.c', 'compute/launch.c',
  'compute/module.c', 'compute/reduce.c', 'compute/site.c',

  'share/export.c', 'share/hand_over.c', 'share/import.c', 'share/reach.c', 'share/share.c',
  'share/token.c',

  'inspect/layout.c', 'inspect/snapshot.c',
)

berth_core = static_library(
  'berth-core',
  sources, builtin_image,
  include_directories: private_includes,
  dependencies: [cuda_headers, threads, dl],
  c_args: [
    '-DBERTH_VERSION="@0@"'.format(meson.project_version()),
    '-DBERTH_SIM_DIRECTORY="@0@"'.format(get_option('prefix') / sim_directory),
    '-DBERTH_GPU_ARCHITECTURES="sm_@0@"'.format(', sm_'.join(gpu_architectures)),
    '-fno-lto', # seal-archive needs machine code, and the fast paths are inline already
  ],
  gnu_symbol_visibility: 'hidden',
  pic: true,
)

exports_map = meson.current_source_dir() / 'exports.map'
berth_shared = shared_library(
  'berth',
  link_whole: berth_core,
  dependencies: [threads, dl],
  # Never unloaded: the driver that it started cannot be, and its fork handler must stay.
  link_args: ['-Wl,--version-script=' + exports_map, '-Wl,-z,nodelete'],
  link_depends: exports_map,
  kwargs: is_wheel ? {'soversion': major_version} : {'version': meson.project_version()},
  install: true,
  install_dir: library_directory,
)

berth_static = custom_target(
  'berth-static',
  input: berth_core,
  output: 'libberth.a',
  command: [find_program('seal-archive'), '@INPUT@', '@OUTPUT@', find_program('ar'),
            find_program('objcopy'), cc.cmd_array()],
  install: not is_wheel,
  install_dir: library_directory,
)

# BERTH_DRIVER=sim looks beside the library, in a build folder as in an installation.
run_command('ln', '-sfn', '../tools/sim', meson.current_build_dir() / 'berth-sim', check: true)

berth_dep = declare_dependency(
  include_directories: public_includes,
  link_with: get_option('default_library') == 'static' ? berth_static : berth_shared,
  dependencies: [threads, dl],
)
meson.override_dependency('berth', berth_dep)

if is_wheel
  subdir_done()
endif
import('pkgconfig').generate(
  berth_shared,
  description: 'GPU device handles, a caching allocator with a hard quota, and arrays',
  libraries_private: [threads, dl],
  variables: {'simdir': '${libdir}/berth-sim'},
  uninstalled_variables: {'simdir': meson.project_build_root() / 'tools/sim'},
)
