add_languages('cpp', native: false)
cpp_handles = executable('handles', 'handles.cpp', dependencies: berth_dep,
                         cpp_args: ['-Wconversion', '-Wshadow'], override_options: 'cpp_std=c++17')
test('cpp', cpp_handles, depends: simulator, timeout: 600)

# It needs cudart, so test_examples.sh runs it only on a GPU.
if sanitizer == 'none'
  custom_target(
    input: 'thrust.cu',
    output: 'thrust',
    depends: berth_shared,
    depend_files: [public_headers, 'expect.hpp'],
    command: [nvcc, '-std=c++17', '-arch=sm_' + gpu_architectures[0], '@INPUT@', '-o', '@OUTPUT@',
              '-I' + meson.project_source_root() / 'include', '-L' + cuda_root / 'lib',
              '-L' + meson.current_build_dir() / '../../lib', '-lberth', '-Xlinker=-rpath=$ORIGIN/../../lib'],
    build_by_default: true,
  )
endif
