# One self-contained CUDA library for each architecture, inspected before it can be installed.

set(CMAKE_CUDA_RUNTIME_LIBRARY Static)

foreach(architecture IN LISTS LK_ARCHITECTURES)
  set(library sm${architecture})
  if(architecture LESS 75)
    set(generation 70)
  else()
    set(generation 75)
  endif()

  add_library(${library} MODULE ${LK_KERNEL_SOURCES} ${LK_CUDA_SOURCES})
  set_target_properties(${library} PROPERTIES
    # Without a -real or -virtual suffix this gives both machine code and PTX.
    CUDA_ARCHITECTURES ${architecture}
    LINKER_LANGUAGE CXX
    OUTPUT_NAME legacy_kernels
    LIBRARY_OUTPUT_DIRECTORY ${library})
  target_compile_definitions(${library} PRIVATE LK_GENERATION=${generation})
  # Kernels fuse a multiply and an add only where they call fmaf, so a card rounds as the emulator.
  target_compile_options(${library} PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr;-Wno-deprecated-gpu-targets>")
  target_link_libraries(${library} PRIVATE handlers)
  target_link_options(${library} PRIVATE -static-libgcc LINKER:--no-undefined)
  lk_export_only(${library} "Volta*")

  set(check "${CMAKE_CURRENT_LIST_DIR}/check_library.py")
  set(contents "${CMAKE_CURRENT_BINARY_DIR}/${library}/contents.json")
  add_custom_command(
    OUTPUT "${contents}"
    COMMAND "${Python_EXECUTABLE}" -B "${check}" $<TARGET_FILE:${library}>
      --architecture ${architecture} --cuobjdump "${LK_CUOBJDUMP}" --readelf "${LK_READELF}"
      --record "${contents}"
    DEPENDS ${library} "${check}" src/legacy_kernels/registry.py
    COMMENT "Inspecting the sm_${architecture} library"
    VERBATIM)

  set(record "${CMAKE_CURRENT_LIST_DIR}/record_resources.py")
  set(resources "${CMAKE_CURRENT_BINARY_DIR}/${library}/resources.json")
  add_custom_command(
    OUTPUT "${resources}"
    COMMAND "${Python_EXECUTABLE}" -B "${record}" $<TARGET_FILE:${library}> "${resources}"
      --cuobjdump "${LK_CUOBJDUMP}" --readelf "${LK_READELF}"
    DEPENDS ${library} "${record}"
    COMMENT "Recording the registers of the sm_${architecture} kernels"
    VERBATIM)
  add_custom_target(check_${library} ALL DEPENDS "${contents}" "${resources}")

  install(TARGETS ${library} DESTINATION "${LK_LIBRARY_DESTINATION}/${library}")
  install(FILES "${contents}" "${resources}" DESTINATION "${LK_LIBRARY_DESTINATION}/${library}")
endforeach()
