/* usage: python_twice SOURCE
 * Embeds Python, and runs the source in each of two lives of the interpreter. */
#include <Python.h>

int main(int argc, char **argv)
{
    for (int life = 0; life < 2 && argc == 2; life++) {
        Py_Initialize();
        if (PyRun_SimpleString(argv[1]) != 0 || Py_FinalizeEx() != 0)
            return 1;
    }
    return argc != 2;
}
