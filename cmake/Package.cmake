# What `cmake --install` installs, and how CPack makes a Debian package of it. The folders are fixed, as the
# recipes find the program by them.
set(packaging ${PROJECT_SOURCE_DIR}/packaging)
set(generated ${PROJECT_BINARY_DIR}/packaging)

# Libraries from outside the system's folders, such as CUDA's, stay within reach.
set_target_properties(cleave PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS cleave DESTINATION bin)
install(FILES ${packaging}/cleave.1 DESTINATION share/man/man1)
# Laid out as in the checkout, so that the links between the pages hold.
install(FILES README.md CHANGELOG.md LICENSE ${packaging}/cleave.env DESTINATION share/cleave)
install(DIRECTORY docs DESTINATION share/cleave)
install(DIRECTORY recipes DESTINATION share/cleave
        FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE
        FILES_MATCHING PATTERN *.sh PATTERN common.sh EXCLUDE)
install(DIRECTORY recipes DESTINATION share/cleave FILES_MATCHING PATTERN *.md PATTERN common.sh)

# Further arguments are units that start before this one, and stop after it.
function(cleave_install_unit name role description)
  string(TOUPPER ${role} ROLE)
  string(JOIN " " after network-online.target ${ARGN})
  if(NOT role STREQUAL all)
    set(persistent " --persistent")
  endif()
  set(stop_timeout 5min)
  if(role STREQUAL ffn)
    set(stop_timeout 1h)  # it serves on while the other hosts load its experts
  endif()
  configure_file(${packaging}/cleave.service.in ${generated}/${name}.service @ONLY)
  install(FILES ${generated}/${name}.service DESTINATION lib/systemd/system)
endfunction()
cleave_install_unit(cleave all "the API and every rank")
cleave_install_unit(cleave-attention attention "the API and attention ranks" cleave-ffn.service)
cleave_install_unit(cleave-ffn ffn "FFN ranks")

# Every install ends by writing this, CPack's too, and `sudo cmake --install` leaves one that only root can write.
install(CODE "file(REMOVE [[${PROJECT_BINARY_DIR}/install_manifest.txt]])")

set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "Cleave <cleave@cleave.example>")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "server for mixture-of-experts language models")
set(CPACK_PACKAGE_DESCRIPTION_FILE ${packaging}/debian/description)
set(CPACK_PRE_BUILD_SCRIPTS ${packaging}/debian/stage.cmake)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
# It passes over libraries that no package owns.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# It cannot see UCX, which is loaded on demand. That package holds the RDMA modules too.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, libucx0 (>= 1.13)")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS curl)  # for the line that `serve` prints, and the recipes
set(CPACK_DEBIAN_PACKAGE_SUGGESTS openmpi-bin)  # for a recipe
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst prerm postrm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${packaging}/debian/)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
